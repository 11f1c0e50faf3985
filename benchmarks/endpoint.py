"""An endpoint job beside a plain asyncio client at its best concurrency, on a server with a fixed number of slots."""

import argparse
import asyncio
import json
import random
import socket
import subprocess
import sys
from pathlib import Path

import aiohttp
import pyarrow as pa
import pyarrow.parquet as pq
from aiohttp import web
from measure import interleave, run, scratch, submit, write_job

CONCURRENCIES = (16, 32, 64, 128, 256)


def serve(descriptor: int, slots: int, seconds: float) -> None:
    """Requests beyond its slots wait. Each takes between half and one and a half times `seconds`."""
    free = asyncio.Semaphore(slots)

    async def answer(request: web.Request) -> web.Response:
        text = (await request.json())["messages"][-1]["content"]
        async with free:
            await asyncio.sleep(seconds * (0.5 + random.Random(text).random()))
        usage = {"prompt_tokens": 9, "completion_tokens": 9}
        return web.json_response({"choices": [{"message": {"content": text.upper()}}], "usage": usage})

    (app := web.Application()).router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=socket.socket(fileno=descriptor), print=None, backlog=1024)


async def ask_plainly(url: str, folder: Path, concurrency: int) -> None:
    table, free = pq.read_table(folder / "rows.parquet"), asyncio.Semaphore(concurrency)

    async def ask(text: str) -> str:
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        async with free, session.post(f"{url}/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        responses = await asyncio.gather(*map(ask, table["text"].to_pylist()))
    pq.write_table(pa.table({"id": table["id"], "response": responses}), folder / "plain.parquet")


def compare(args: argparse.Namespace, url: str, folder: Path) -> None:
    pq.write_table(
        pa.table({"id": range(args.rows), "text": [f"row {at}" for at in range(args.rows)]}), folder / "rows.parquet"
    )
    job = write_job(
        folder, folder / "rows.parquet", {"endpoint": url, "name": "m", "generate": {"prompt": "{text}"}}, ["id"]
    )

    def plain(concurrency: int) -> list[str]:
        return [sys.executable, __file__, "--plain", json.dumps([url, str(folder), concurrency])]

    best = min([each for each in CONCURRENCIES if each >= args.slots][:2], key=lambda each: run(plain(each)))
    seconds = interleave({"ours": submit(job), "plain": plain(best)}, args.repeats)
    if pq.read_table(folder / "output").select(["id", "response"]) != pq.read_table(folder / "plain.parquet"):
        sys.exit("the responses differ")
    ours, theirs = seconds.values()
    print(f"{ours:.2f} s; a plain client with {best} at once {theirs:.2f} s: {theirs / ours:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--slots", type=int, default=48)
    parser.add_argument("--seconds", type=float, default=0.2, help="that a request takes")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plain", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.plain:
        return asyncio.run(ask_plainly(args.plain[0], Path(args.plain[1]), args.plain[2]))
    if args.serve:
        return serve(*args.serve)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listening, scratch() as folder:
        serving = [sys.executable, __file__, "--serve", json.dumps([listening.fileno(), args.slots, args.seconds])]
        with subprocess.Popen(serving, pass_fds=[listening.fileno()]) as server:
            try:
                compare(args, f"http://127.0.0.1:{listening.getsockname()[1]}/v1", folder)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
