"""An authorization server whose refresh tokens work once, and an MCP server that it protects, on one loopback port."""

import hashlib
import json
import secrets
import threading
import time
import urllib.error
import urllib.request
from base64 import urlsafe_b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from harness import PATIENCE

from moorage.auth.vault import LoginAddress, Vault

TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    for name in ("read", "administer")
]


class _Unfollowed(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


def visit(url):
    """The status, the Location header and the page."""
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({}), _Unfollowed).open(url, timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers["Location"], response.read().decode()


def consent(url):
    """The address that the user's browser is sent back to."""
    return visit(url)[1]


def query(url):
    return dict(parse_qsl(urlsplit(url).query))


def begin_login(world, *arguments, name="one", **options):
    process = world.start("mcp", "login", name, *arguments, text=True, **options)
    url = process.stdout.readline().strip()
    assert url, process.stderr.read()
    return process, url


def log_in(world, *arguments, **options):
    """What the issuer was asked for."""
    process, url = begin_login(world, *arguments, **options)
    assert visit(consent(url))[0] == 200
    assert process.wait(PATIENCE) == 0
    return query(url)


class Service:
    def __init__(self):
        self.user = "ada"
        self.lifetime = 3600
        self.has_oauth = self.registers = self.consents = self.issuer_is_up = True
        self.client_secret = None
        self.issuer_path = ""
        self.omitted = ()
        self.may_refresh = threading.Event()
        self.may_refresh.set()
        self.codes, self.access, self.refresh = {}, {}, {}
        self.issued, self.refreshes, self.refusals, self.requests = [], [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size = 64
        self._server.server_bind()
        self._server.server_activate()
        self._server.service = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/mcp"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.may_refresh.set()
        self._server.shutdown()
        self._server.server_close()

    def store_login(self, home, name="one", environment=""):
        """Writes the file that a login leaves, without the two starts of the SDK that it takes."""
        access, refresh = self._issue({"user": self.user, "scope": "read"})
        now = time.time()
        times = {"issued_at": now - 1, "expires_at": now + self.lifetime}
        endpoints = {f"{each}_endpoint": f"{self.origin}/{each}" for each in ("token", "revocation")}
        document = {
            **times,
            "access_token": access,
            "refresh_token": refresh,
            "scopes": ["read"],
            "requested_scopes": ["read"],
            "resource": self.url,
            "authorization_server": {"issuer": self.origin, **endpoints},
            "client": {
                "issuer": self.origin,
                "client_id": "registered",
                "token_endpoint_auth_method": "none",
                "kind": "dynamic",
            },
        }
        tokens = {"access": access, "refresh": refresh, **times, "document": json.dumps(document)}
        record = {"identity": secrets.token_hex(), "url": self.url, "environment": environment, "issued_at": now - 1}
        path = Vault(home, name, LoginAddress(self.url, environment)).path
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(record | {"tokens": tokens}))
        return path

    def answer(self, method, target, headers, body):
        path, issuer = urlsplit(target).path, self.origin + self.issuer_path
        self.requests.append((path, headers))
        if path == "/mcp":
            return self._mcp(json.loads(body), headers) if method == "POST" else (405, {})
        if not self.has_oauth:
            return 404, {}
        if not self.issuer_is_up:
            return 503, {}
        if path == "/resource":
            return 200, {"resource": self.url, "authorization_servers": [issuer], "scopes_supported": ["read"]}
        if path == f"/.well-known/oauth-authorization-server{self.issuer_path}":
            names = ["authorization", "token", "revocation", *(["registration"] if self.registers else [])]
            endpoints = {f"{name}_endpoint": f"{self.origin}/{name}" for name in names}
            return 200, {"issuer": issuer, "code_challenge_methods_supported": ["S256"], **endpoints}
        if path == "/registration":
            return 201, {"client_id": "registered", **json.loads(body)}
        if path == "/authorization":
            return self._authorize(query(target))
        if path == "/token":
            return self._token(dict(parse_qsl(body.decode())))
        if path == "/revocation":
            self.refresh.pop(dict(parse_qsl(body.decode()))["token"], None)
            self.access.clear()
            return 200, {}
        return 404, {}

    def _authorize(self, asked):
        code = secrets.token_urlsafe()
        self.codes[code] = asked | {"user": self.user}
        outcome = {"code": code} if self.consents else {"error": "access_denied", "error_description": "<b>No\x1b"}
        return 302, {}, {"Location": f"{asked['redirect_uri']}?{urlencode(outcome | {'state': asked['state']})}"}

    def _token(self, form):
        if form.get("client_secret") != self.client_secret:
            return 401, {"error": "invalid_client"}
        if form["grant_type"] == "refresh_token":
            self.refreshes.append(form)
            grant = self.refresh.pop(form["refresh_token"], None)
            self.may_refresh.wait(30)
        else:
            grant = self.codes.pop(form["code"])
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            assert urlsafe_b64encode(digest).decode().rstrip("=") == grant["code_challenge"]
        if grant is None:
            return 400, {"error": "invalid_grant", "error_description": f"{form['refresh_token']} is not known"}
        access, refresh = self._issue(grant)
        if "refresh_token" in self.omitted and "refresh_token" in form:
            self.refresh[form["refresh_token"]] = grant
        answer = {"access_token": access, "refresh_token": refresh, "expires_in": self.lifetime}
        return 200, {name: value for name, value in answer.items() if name not in self.omitted}

    def _issue(self, grant):
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        self.access[access] = self.refresh[refresh] = grant
        self.issued += [access, refresh]
        return access, refresh

    def _mcp(self, message, headers):
        grant = self.access.get(headers.get("Authorization", "").removeprefix("Bearer "))
        challenge = f'Bearer resource_metadata="{self.origin}/resource"'
        if self.has_oauth and grant is None:
            self.refusals.append(message.get("method"))
            return 401, {}, {"WWW-Authenticate": challenge}
        if message.get("params", {}).get("name") == "administer" and "admin" not in grant["scope"].split():
            return 403, {}, {"WWW-Authenticate": f'{challenge}, error="insufficient_scope", scope="admin"'}
        if "id" not in message:
            return 202, None
        about = {"name": "protected", "version": "1"}
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about},
            "tools/list": {"tools": TOOLS},
            "tools/call": {"content": [], "structuredContent": {"user": grant and grant["user"]}},
        }.get(message["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        return 200, {"jsonrpc": "2.0", "id": message["id"], **outcome}


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, value, *extra = self.server.service.answer(self.command, self.path, self.headers, body)
        data = b"" if value is None else json.dumps(value).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, text in {"Content-Type": "application/json", "Content-Length": len(data), **dict(*extra)}.items():
                self.send_header(name, text)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass
