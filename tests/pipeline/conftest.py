from .azure import azure_container, azure_endpoint  # noqa: F401
from .s3 import s3_bucket, s3_endpoint, s3_proxy  # noqa: F401
