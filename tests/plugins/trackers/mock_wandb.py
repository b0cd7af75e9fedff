"""A minimal W&B server on loopback."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.requests.append((self.path, body))
        if self.server.status is None:
            self.server.is_closing.wait()
            return
        response_data = (
            {"data": make_graphql_data(json.loads(body))} if self.path == "/graphql" else {}
        )
        payload = json.dumps(response_data).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *arguments):
        pass


def make_graphql_data(request):
    variables = request.get("variables") or {}
    if "upsertBucket" in request["query"]:
        entity = {"name": variables.get("entity") or "default-entity"}
        project = {"name": variables.get("project"), "entity": entity}
        bucket = {"id": "1", "name": variables.get("name"), "project": project}
        return {"upsertBucket": {"bucket": bucket}}
    if "createRunFiles" in request["query"]:
        return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
    if "viewer" in request["query"]:
        return {"viewer": {"id": "1", "entity": "default-entity", "username": "user"}}
    return {}


@contextmanager
def serve_wandb():
    """Yield a server that responds with HTTP code `server.status`, or hangs if it is None."""
    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.status, server.requests, server.is_closing = 200, [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_closing.set()
            server.shutdown()
