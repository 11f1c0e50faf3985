"""Generation and speech beside OpenVINO GenAI and faster-whisper's engine, on the workloads of ../shared/peers."""

import argparse
import json
import os
from difflib import SequenceMatcher
from pathlib import Path

import pyarrow.parquet as pq
from huggingface_hub import hf_hub_download
from measure import HERE, interleave, peak_memory, run, scratch, submit
from tokenizers import Tokenizer

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
WAYS = {"f32": [], "bf16": ["--set=model.tolerance=1e-2"]}
"""The peer's precision, and our flags for a like one."""


def compare(name: str, args: argparse.Namespace, folder: Path) -> None:
    workload, is_speech = args.workloads.resolve() / name, name == "speech"
    peer = [
        args.shared / "bin/loopback-only",
        args.peers if is_speech else args.openvino,
        args.shared / "peers/generative.py",
    ]
    ways = {"float32": []} if is_speech else WAYS
    contenders = {}
    for way, flags in ways.items():
        contenders[way] = submit(workload / "job.yaml", f"--set=output.path={folder / way}", *flags)
        contenders[f"peer {way}"] = [*peer, "ctranslate2" if is_speech else "openvino", workload, way]
        run([*contenders[way], "--limit=1"])
    seconds = interleave(contenders, args.repeats)
    for way in ways:
        ours, theirs = seconds[way], seconds[f"peer {way}"]
        agreement = heard_alike(workload, folder / way) if is_speech else written_alike(workload, folder, way)
        print(f"{name} {way}: {ours:.1f} s, the peer {theirs:.1f} s: {theirs / ours:.2f}x; {agreement}", flush=True)
    if args.memory:
        memory = peak_memory([*contenders[[*ways][-1]], "--set=run.address=local"])
        print(f"{name}: at most {max(memory.actors.values()):.0f} MB private to an actor")


def heard_alike(workload: Path, output: Path) -> str:
    theirs = json.loads((workload / "output-ctranslate2-float32.json").read_text())
    pairs = zip(pq.read_table(output)["text"].to_pylist(), theirs, strict=True)
    likeness = [SequenceMatcher(None, *map(str.split, pair), autojunk=False).ratio() for pair in pairs]
    return f"{sum(likeness) / len(likeness):.1%} of the words are the peer's"


def written_alike(workload: Path, folder: Path, way: str) -> str:
    """For `label`, the peer gives the first token of a free answer, so each is compared only with itself."""
    decode = Tokenizer.from_file(hf_hub_download(CHAT, "tokenizer.json")).decode
    ours = {each: pq.read_table(folder / each).column(1).to_pylist() for each in WAYS}
    theirs = {
        each: [*map(decode, json.loads((workload / f"output-openvino-{each}.json").read_text()))] for each in WAYS
    }

    def share(found: list[str], expected: list[str]) -> str:
        return f"{sum(map(str.__eq__, found, expected)) / len(found):.1%}"

    if way == "f32":
        return "" if workload.name == "label" else f"{share(ours[way], theirs[way])} of the rows are the peer's"
    return f"{share(ours[way], ours['f32'])} of our rows are float32's, and {share(theirs[way], theirs['f32'])} of its"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the Python of an environment with requirements-generative.txt")
    parser.add_argument("openvino", type=Path, help="the Python of one with OpenVINO GenAI")
    parser.add_argument("workloads", type=Path, help="made by ../shared/peers/generative.py")
    parser.add_argument("names", nargs="*", default=["summarize", "label", "speech"])
    parser.add_argument("--shared", type=Path, default=HERE.parents[1] / "shared")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", action="store_true", help="also run on actors, and watch their memory")
    args = parser.parse_args()
    for name in args.names:
        with scratch() as folder:
            os.environ["BATCHINFER_CACHE"] = str(folder / "cache")
            compare(name, args, folder)


if __name__ == "__main__":
    main()
