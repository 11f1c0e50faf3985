from .s3 import s3_bucket, s3_endpoint, s3_proxy  # noqa: F401
