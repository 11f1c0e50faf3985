"""Checkpoints beside transformers and sentence-transformers: small random ones of each kind, and real ones."""

import io
import json
import string

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from huggingface_hub import snapshot_download
from PIL import Image

from batchinfer.jobs import Job, SpecError
from batchinfer.runtime.importers.checkpoints.in_torch import TorchModel

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
library = pytest.importorskip("sentence_transformers")
AutoImageProcessor = pytest.importorskip("transformers.models.auto.image_processing_auto").AutoImageProcessor

pytestmark = pytest.mark.filterwarnings("ignore", "error:The engine")
TEXTS = [
    "Angela Merkel met Emmanuel Macron in São Paulo, and not at the UN.",
    "a",
    "  What a dreadful film!  It is 中文 with ünknown ☃ signs, and Wolfeschlegelsteinhausen's name.",
    "Hugging Face Inc. is in New York City. " * 9,
]
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "initializer_range": 0.3,
}
SPECIAL = ["<s>", "<pad>", "</s>", "[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "<mask>"]
WORDS = [*SPECIAL, *(mark + each for each in string.ascii_letters + ".,!" for mark in ("", "##"))]
FAMILIES = {
    "bert": {},
    "roberta": {"hidden_act": "gelu_new", "max_position_embeddings": 514},
    "xlm-roberta": {"hidden_act": "relu", "max_position_embeddings": 514, "type_vocab_size": 1},
    "distilbert": {"hidden_dim": 48},
    "mpnet": {"max_position_embeddings": 514},
    "modernbert": {
        "local_attention": 8,
        "classifier_pooling": "mean",
        "norm_bias": True,
        "cls_token_id": 4,
        "sep_token_id": 5,
    },
}
TAGS = dict(enumerate(["O", "B-PER", "I-PER", "I-LOC", "B-LOC"]))


def checkpoint(folder, kind, head="", dtype=None, **keys):
    torch.manual_seed(1)
    sizes = (
        SIZES
        | {"vocab_size": len(WORDS), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
        | FAMILIES.get(kind, {})
    )
    model = getattr(transformers, f"AutoModel{head}").from_config(
        transformers.AutoConfig.for_model(kind, **sizes | keys)
    )
    for name, weight in model.named_parameters():
        weight.data += 0.2 * torch.randn_like(weight) * ("bias" in name or "orm" in name)
    model.to(dtype).save_pretrained(folder, max_shard_size="40KB" if dtype else "1GB")
    names = ["input_ids", "attention_mask", *["token_type_ids"] * (kind in ("bert", "electra"))]
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    tokenizer = transformers.BertTokenizer(
        vocabulary, do_lower_case=False, model_max_length=512, model_input_names=names
    )
    tokenizer.save_pretrained(folder)
    return folder


def score(model, columns=None, **keys):
    job = Job(model={"path": model, **keys}, output={"path": "unused", "keep": []})
    return job.score(pa.table(columns or {"id": range(len(TEXTS)), "body": TEXTS})).to_pydict()


def pipeline(task, model, **options):
    return transformers.pipeline(task, str(model).removeprefix("hf://"), dtype="float32", **options)


def assert_embeds(model, **keys):
    expected = library.SentenceTransformer(str(model).removeprefix("hf://"), model_kwargs={"dtype": "float32"})
    found = score(model, **keys)
    assert list(found) == ["embedding"]
    np.testing.assert_allclose(
        found["embedding"], expected.encode(TEXTS, prompt=keys.get("text", {}).get("prefix")), atol=1e-4
    )


def assert_classifies(model, columns=None, rows=TEXTS, task="text-classification"):
    found, expected = score(model, columns), [np.ravel(each)[0] for each in pipeline(task, model)(rows, top_k=1)]
    assert list(found) == ["label", "score"] and found["label"] == [each["label"] for each in expected]
    np.testing.assert_allclose(found["score"], [each["score"] for each in expected], atol=1e-4)


def assert_finds_entities(model):
    entities = score(model)["entities"]
    assert any(entities)
    rows = zip(TEXTS, entities, pipeline("ner", model, aggregation_strategy="first")(TEXTS), strict=True)
    for text, found, expected in rows:
        spans = [
            (each["entity_group"], each["start"], each["end"], pytest.approx(each["score"], abs=1e-4))
            for each in expected
        ]
        assert [tuple(each.values()) for each in found] == [(label, text[a:b], a, b, p) for label, a, b, p in spans]


def assert_reranks(model):
    pairs = {"query": TEXTS[::-1], "passage": TEXTS}
    expected = library.CrossEncoder(str(model).removeprefix("hf://")).predict(list(zip(*pairs.values(), strict=True)))
    np.testing.assert_allclose(
        score(model, pairs, text={"column": "query", "pair": "passage"})["score"], expected, atol=1e-4
    )


@pytest.mark.parametrize("kind", FAMILIES)
def test_each_family_and_task_with_no_export(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("batchinfer.runtime.importers.checkpoints.model._exported", None)
    assert_embeds(checkpoint(tmp_path / "plain", kind))
    assert_embeds(checkpoint(tmp_path / "masked", kind, "ForMaskedLM", torch.bfloat16), text={"prefix": "query: "})
    assert_classifies(checkpoint(tmp_path / "classes", kind, "ForSequenceClassification", torch.float16, num_labels=3))
    assert_reranks(checkpoint(tmp_path / "pairs", kind, "ForSequenceClassification", num_labels=1))
    tags = TAGS | {0: "I-ORG"} if "roberta" in kind else TAGS  # whose random weights give every token one label
    assert_finds_entities(checkpoint(tmp_path / "tokens", kind, "ForTokenClassification", id2label=tags))


def test_a_cross_encoder_whose_head_is_made_of_modules(tmp_path):
    parts = pytest.importorskip("sentence_transformers.models")
    head = parts.Dense(32, 1, activation_function=torch.nn.Identity(), module_output_name="scores")
    modules = [parts.Transformer(str(checkpoint(tmp_path / "plain", "bert"))), parts.Pooling(32, "cls"), head]
    library.CrossEncoder(modules=modules).save(str(tmp_path / "crossed"), create_model_card=False)
    assert_reranks(tmp_path / "crossed")
    with pytest.raises(SpecError, match="scores two texts at once"):
        score(tmp_path / "crossed")


def test_several_labels_and_outputs_of_ones_own(tmp_path):
    checkpoint(tmp_path, "bert", "ForSequenceClassification", num_labels=3, problem_type="multi_label_classification")
    assert_classifies(tmp_path)
    found = score(
        tmp_path, outputs={"predicted": "label", "raw": "logits", "best": {"tensor": "logits", "apply": {"top_k": 2}}}
    )
    assert (
        found["predicted"]
        == [f"LABEL_{np.argmax(each)}" for each in found["raw"]]
        == [each[0]["label"] for each in found["best"]]
    )


def test_another_architecture_is_exported_once_and_proven_by_torch(tmp_path, monkeypatch):
    checkpoint(tmp_path, "electra", "ForTokenClassification", id2label=TAGS, embedding_size=16)
    assert_finds_entities(tmp_path)
    monkeypatch.setattr("batchinfer.runtime.importers.checkpoints.model._exported", lambda *_: pytest.fail("again"))
    expected = score(tmp_path)["entities"]
    opened = TorchModel.open
    monkeypatch.setattr(TorchModel, "open", lambda *given: lambda *x: [2 * y for y in opened(*given)(*x)])
    with pytest.warns(UserWarning, match=r"The engine differs from torch .*so the job runs that"):
        found = score(tmp_path, outputs={"again": "entities"})["again"]
    assert [[each["text"] for each in row] for row in found] == [[each["text"] for each in row] for row in expected]


def photos():
    """The second is stored on its side."""
    rng, files = np.random.default_rng(0), [io.BytesIO() for _ in range(3)]
    images = [
        Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize(size)
        for size in [(90, 60), (50, 140), (64, 64)]
    ]
    (exif := Image.Exif())[274] = 6
    for at, (image, file) in enumerate(zip(images, files, strict=True)):
        (image.rotate(90, expand=True) if at == 1 else image).save(file, "PNG", **({"exif": exif} if at == 1 else {}))
    return {"photo": [file.getvalue() for file in files]}, images


def assert_detects(model, columns, images, threshold):
    keys = {"outputs": {"objects": {"tensor": "logits", "apply": {"objects": threshold}}}} if threshold != 0.5 else {}
    processor = AutoImageProcessor.from_pretrained(str(model).removeprefix("hf://"), backend="pil")
    detector = pipeline("object-detection", model, image_processor=processor)
    for found, image in zip(score(model, columns, **keys)["objects"], images, strict=True):
        with torch.no_grad():
            outputs = detector.model(**detector.image_processor(image, return_tensors="pt"))
        (expected,) = detector.image_processor.post_process_object_detection(outputs, threshold, [image.size[::-1]])
        order = expected["scores"].argsort(descending=True)
        assert [each["label"] for each in found] == [
            detector.model.config.id2label[at] for at in expected["labels"][order].tolist()
        ]
        np.testing.assert_allclose([each["score"] for each in found], expected["scores"][order], atol=1e-4)
        np.testing.assert_allclose(
            np.reshape([each["box"] for each in found], (-1, 4)), expected["boxes"][order], atol=1e-4 * max(image.size)
        )
    assert found


def test_images_are_classified_and_embedded(tmp_path):
    columns, images = photos()
    config = transformers.ViTConfig(**SIZES | {"num_hidden_layers": 1}, image_size=32, patch_size=8, num_labels=5)
    for name, model in [
        ("classes", transformers.ViTForImageClassification(config)),
        ("plain", transformers.ViTModel(config)),
    ]:
        model.save_pretrained(tmp_path / name)
        (tmp_path / name / "preprocessor_config.json").write_text(
            '{"image_processor_type": "ViTImageProcessor", "size": 32}'
        )
    assert_classifies(tmp_path / "classes", columns, images, "image-classification")
    expected = pipeline("image-feature-extraction", tmp_path / "plain", pool=True)(images)
    np.testing.assert_allclose(score(tmp_path / "plain", columns)["embedding"], np.concatenate(expected), atol=1e-4)


def test_boxes_are_in_the_upright_pictures_own_pixels(tmp_path):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=6, num_labels=3, init_std=0.5, **sizes)
    transformers.DetrForObjectDetection(config).save_pretrained(tmp_path)
    processor = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 48, "longest_edge": 100}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert_detects(tmp_path, *photos(), 0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"architectures": ["BertForQuestionAnswering"]},
            "its task, that of BertForQuestionAnswering, is not supported",
        ),
        ({"auto_map": {"AutoModel": "mine.Model"}}, "code from its own repository, which is never run"),
        ({"num_hidden_layers": 4}, r"no weight encoder\.layer\.3"),
        ({"num_attention_heads": 5}, "Cannot load"),
        ({"architectures": ["BertForTokenClassification"]}, r"no weight classifier\.weight"),
        ("cut", r"model\.safetensors is damaged"),
        ("pickle", "pytorch_model.bin, are never read"),
        ("empty", "is a folder with no config.json"),
        ({"model_type": "electra"}, r"pip install 'batchinfer\[torch\]'"),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, change, message, monkeypatch):
    weights, config = checkpoint(tmp_path, "bert") / "model.safetensors", tmp_path / "config.json"
    monkeypatch.setattr("batchinfer.runtime.importers.define.find_spec", lambda name: None)
    match change:
        case "cut":
            weights.write_bytes(weights.read_bytes()[:-9])
        case "pickle":
            weights.rename(tmp_path / "pytorch_model.bin")
        case "empty":
            config.unlink()
        case _:
            config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(SpecError, match=message):
        score(tmp_path)


def test_the_column_of_text_must_be_plain_to_see(tmp_path):
    checkpoint(tmp_path, "bert")
    assert score(tmp_path, {"title": ["a"], "text": ["b"]}) == score(tmp_path, {"body": ["b"]})
    with pytest.raises(
        SpecError, match=r"no column 'text', and 2 that may hold it \(title, body\)\. Set model\.text\.column"
    ):
        score(tmp_path, {"title": ["a"], "body": ["b"]})


def test_documents_in_pieces_with_a_resume(tmp_path):
    model, documents = checkpoint(tmp_path / "model", "bert"), tmp_path / "documents"
    documents.mkdir()
    texts = {"a.txt": " ".join(TEXTS * 3), "b.md": "", "c.TXT": TEXTS[0]}
    for name, text in (texts | {"notes.pdf": "%PDF"}).items():
        (documents / name).write_text(text, "utf-8-sig")
    (documents / "d.txt").write_bytes(b"caf\xe9")
    keys = {"path": model, "text": {"chunk": {"overlap": 10}, "max_length": 100, "prefix": "doc, "}}
    job = Job(input={"path": documents, "format": "text"}, model=keys, output=tmp_path / "out", run={"max_rejected": 1})
    job.run(limit=1)
    result, rows = job.run(), pq.read_table(tmp_path / "out").to_pydict()
    assert (result.rows_read, result.rows_rejected, result.findings) == (4, 1, []) and "input.encoding" in str(
        result.reasons
    )
    assert list(rows) == ["path", "chunk", "chunk_start", "chunk_end", "chunk_text", "embedding"]
    assert rows["chunk"] == [*range(result.rows_written - 2), 0, 0] and result.rows_written > 12
    assert rows["chunk_text"] == [
        texts[path][a:b] for path, a, b in zip(rows["path"], rows["chunk_start"], rows["chunk_end"], strict=True)
    ]
    expected = library.SentenceTransformer(str(model)).encode(rows["chunk_text"], prompt="doc, ")
    np.testing.assert_allclose(rows["embedding"], expected, atol=1e-4)


def real(name):
    try:
        snapshot_download(name, allow_patterns=["config.json"])
    except Exception as error:
        pytest.skip(f"{name} cannot be fetched: {error}")
    return f"hf://{name}"


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", assert_embeds),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", assert_reranks),
        pytest.param("sentence-transformers/all-mpnet-base-v2", assert_embeds, marks=pytest.mark.large),
        pytest.param(
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", assert_embeds, marks=pytest.mark.large
        ),
        pytest.param("FacebookAI/roberta-base", assert_embeds, marks=pytest.mark.large),
        pytest.param("dslim/bert-base-NER", assert_finds_entities, marks=pytest.mark.large),
        pytest.param(
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english", assert_classifies, marks=pytest.mark.large
        ),
    ],
)
def test_real_models_of_text(name, check):
    check(real(name))


@pytest.mark.large
@pytest.mark.parametrize(
    "name", ["google/vit-base-patch16-224", "timm/resnet18.a1_in1k", "facebook/dinov2-small", "facebook/detr-resnet-50"]
)
def test_real_models_of_images(name, shared_data):
    if "resnet" in name:
        pytest.importorskip("timm")
    files = sorted((shared_data / "photos").iterdir())[:4]
    columns, images = {"image": list(map(str, files))}, [Image.open(file).convert("RGB") for file in files]
    if "detr" in name:
        assert_detects(real(name), columns, images, 0.5)
    elif "dino" in name:
        expected = pipeline("image-feature-extraction", real(name), pool=True)(images)
        np.testing.assert_allclose(score(real(name), columns)["embedding"], np.concatenate(expected), atol=1e-4)
    else:
        assert_classifies(real(name), columns, images, "image-classification")


@pytest.mark.parametrize("kind", ["bert", "mpnet", "roberta"])
def test_a_checkpoint_with_only_a_vocabulary(tmp_path, kind):
    checkpoint(tmp_path, kind, vocab_size=400)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"do_lower_case": kind == "bert", "model_max_length": 99})
    )
    if kind == "roberta":
        trained = tokenizers.Tokenizer(tokenizers.models.BPE())
        trained.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(vocab_size=300, special_tokens=[*SPECIAL[:3], "<unk>", "<mask>"])
        trained.train_from_iterator(TEXTS, trainer)
        trained.model.save(str(tmp_path))
    else:
        (tmp_path / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    assert_embeds(tmp_path)
