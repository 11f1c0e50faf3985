"""A server of OpenAI's kind on loopback, with whatever faults a test gives it."""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """It answers a chat with its last message in capitals. `fault` may give a status, a body and headers instead."""

    request_queue_size, daemon_threads = 256, True

    def __init__(self, seconds=0.0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.seconds = f"http://127.0.0.1:{self.server_port}/v1", seconds
        self.fault, self.lock = lambda text: None, threading.Lock()
        self.asked, self.sold, self.bodies, self.keys = Counter(), Counter(), [], set()
        self.going = self.most_going = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, request, address):
        """A client may hang up."""

    def answer(self, body):
        texts = body.get("input") or [body["messages"][-1]["content"]]
        with self.lock:
            self.asked.update(texts)
            self.bodies.append(body)
        if fault := next(filter(None, map(self.fault, texts)), None):
            return fault
        time.sleep(self.seconds)
        with self.lock:
            self.sold.update(texts)
        if "input" in body:
            data = [{"index": at, "embedding": [len(text), 0.5]} for at, text in enumerate(texts)]
            return 200, {"data": data[::-1], "usage": {"prompt_tokens": len(texts)}}
        choice = {"message": {"content": texts[0].upper()}, "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.keys.add(self.headers["Authorization"])
            server.going += 1
            server.most_going = max(server.most_going, server.going)
        status, reply, *headers = server.answer(body)
        with server.lock:
            server.going -= 1
        if not status:
            self.close_connection = True
            return
        content = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in [("Content-Length", len(content)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
