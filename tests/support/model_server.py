"""A stand-in for a chat completions API. A prompt that says "fail" gets a 400 that quotes it.

Offered tools, it first calls the first one, with the user's words as `question`.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt = str(request["messages"][-1]["content"])
        message = {"role": "assistant", "content": f"You said: {prompt}"}
        calls_tool = request.get("tools") and request["messages"][-1]["role"] == "user"
        if calls_tool:
            name = request["tools"][0]["function"]["name"]
            function = {"name": name, "arguments": json.dumps({"question": prompt})}
            call = {"id": "call_1", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        reason = "tool_calls" if calls_tool else "stop"
        answer = {
            "id": f"chatcmpl-{abs(hash(prompt)):x}",
            "object": "chat.completion",
            "created": 1,
            "model": "gpt-4o-mini-2024-07-18",
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": 12, "completion_tokens": 5, "total_tokens": 17},
        }
        fails = "fail" in prompt and not calls_tool
        body = json.dumps(
            {"error": {"message": f"Invalid prompt: {prompt}"}} if fails else answer
        ).encode()
        self.send_response(400 if fails else 200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def model_server():
    """Gives the variables that point an OpenAI client at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
            "OPENAI_API_KEY": "none",
        }
        server.shutdown()
