"""Serves a small transformer on the loopback address, with a thread for each request. It ends when its stdin closes."""

import hashlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from torch import nn

WIDTH = 64


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(64, WIDTH), nn.TransformerEncoderLayer(WIDTH, 4, 128), nn.Linear(WIDTH, 8)
    ).eval()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            """The path is a number of tokens, and the answer is a hash of the output's bytes."""
            with torch.inference_mode():
                output = model(torch.arange(int(self.path[1:]))[:, None])
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(hashlib.sha256(output.numpy().tobytes()).digest())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
    server.shutdown()


if __name__ == "__main__":
    main()
