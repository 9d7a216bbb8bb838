"""One loopback mock for the remote APIs of all servers, and for the pages that browsers open."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Remote(ThreadingHTTPServer):
    """It keeps Notion's comments, so that a call which is lost or sent twice shows in a later answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.comments = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        match url.path.strip("/").split("/"):
            case ["page", name]:
                self._answer(f'<title>{name}</title><link rel="icon" href="data:,"><h1>Page {name}</h1>', "text/html")
            case ["text", name]:
                self._answer(f"Text {name}", "text/plain")
            case ["context7", *_, "search"]:
                name = query["libraryName"]
                self._answer({"results": [{"id": f"/mock/{name}", "title": name, "description": "A library."}]})
            case ["context7", *_, "context"]:
                self._answer(f"The docs of {query['libraryId']}", "text/plain")
            case ["crm", "v3", "objects", _]:
                self._answer({"results": [{"id": f"for {self.headers['authorization']}"}]})
            case ["v1", "comments"]:
                self._answer({"object": "list", "results": self.server.comments})
            case _:
                self.send_error(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        match self.path.strip("/").split("/"):
            case ["v1", "comments"]:
                self.server.comments.append(json.loads(body))
                self._answer({"object": "comment", "id": len(self.server.comments)})
            case ["v1", "search"]:
                self._answer({"object": "list", "results": [json.loads(body)["query"]]})
            case ["v2", "scrape"]:
                self._answer({"success": True, "data": {"markdown": f"Scraped {json.loads(body)['url']}"}})
            case ["v2", "parse"]:
                file = body.partition("filename=")[2].split("\r\n\r\n")[1].partition("\r\n")[0]
                self._answer({"success": True, "data": {"markdown": f"Parsed {file}"}})
            case _:
                self.send_error(404)

    def _answer(self, value, kind="application/json"):
        body = (value if isinstance(value, str) else json.dumps(value)).encode()
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
