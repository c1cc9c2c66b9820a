"""A stand-in for a schema registry: the part of Confluent's published API that serializers and
readers use, with basic authentication. It checks no compatibility."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from google.protobuf.descriptor_pb2 import FileDescriptorProto

LOGIN = "reader:open-sesame"
SCHEMAS = Path(__file__).parent / "schemas"

by_id, subjects = [], {}


def stored(request):
    """A registry answers with a Protobuf schema's text, also if it was given a descriptor."""
    entry = {"schema": request["schema"]}
    kind = request.get("schemaType") or "AVRO"
    if kind != "AVRO":
        entry["schemaType"] = kind
    if kind == "PROTOBUF":
        name = FileDescriptorProto.FromString(base64.b64decode(entry["schema"])).name
        entry["schema"] = (SCHEMAS / name).read_text()
    if request.get("references"):
        entry["references"] = request["references"]
    return entry


def version_of(subject, entry):
    version = subjects[subject].index(entry) + 1
    return entry | {"subject": subject, "version": version, "id": by_id.index(entry) + 1}


def answer(path, request):
    match path:
        case ["subjects", subject, "versions"] if request:
            entry = stored(request)
            for known in by_id, subjects.setdefault(subject, []):
                known += [] if entry in known else [entry]
            return 200, {"id": by_id.index(entry) + 1}
        case ["subjects", subject] if request and stored(request) in subjects.get(subject, []):
            return 200, version_of(subject, stored(request))
        case ["subjects", subject, "versions", version] if subject in subjects:
            index = -1 if version == "latest" else int(version) - 1
            return 200, version_of(subject, subjects[subject][index])
        case ["subjects", *_]:
            return 404, {"error_code": 40401, "message": "Subject not found."}
        case ["schemas", "ids", number] if 0 < int(number) <= len(by_id):
            return 200, by_id[int(number) - 1]
        case ["schemas", "ids", _]:
            return 404, {"error_code": 40403, "message": "Schema not found"}
    return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class Requests(BaseHTTPRequestHandler):
    def respond(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "null")
        path = [unquote(name) for name in urlsplit(self.path).path.split("/")[1:]]
        if self.headers["authorization"] == "Basic " + base64.b64encode(LOGIN.encode()).decode():
            status, body = answer(path, request)
        else:
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        self.send_response(status)
        self.send_header("content-type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = respond


def start():
    """Returns its URL. It keeps the process alive."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Requests)
    threading.Thread(target=server.serve_forever).start()
    return f"http://127.0.0.1:{server.server_port}"
