// An origin with the same routes on HTTP/1.1 and HTTP/2. Usage: node origin.js ADDRESS PORT CERT KEY LOG
const { createHash } = require("crypto");
const { once } = require("events");
const fs = require("fs");
const http2 = require("http2");
const https = require("https");
const zlib = require("zlib");

const [address, port, cert, key, log] = process.argv.slice(2);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const connections = new WeakMap();
let count = 0;
let release = () => {};

const routes = {
  async upload(request, response, query) {
    await pause(Number(query.get("stall")));
    const hash = createHash("sha256");
    let size = 0;
    for await (const piece of request) {
      hash.update(piece);
      size += piece.length;
    }
    response.end(JSON.stringify({ size, sha256: hash.digest("hex"), trailers: request.trailers }));
  },
  async zeros(request, response, query) {
    const block = Buffer.alloc(1 << 20);
    if (query.has("length")) response.setHeader("content-length", query.get("mib") * block.length);
    for (let left = Number(query.get("mib")); left > 0; left--) {
      if (!response.write(block)) await once(response, "drain");
    }
    response.end();
  },
  trailers(request, response) {
    response.write("body");
    response.addTrailers({ "x-result": request.headers.authorization ?? "done" });
    response.end();
  },
  // One event, and the next only once /release has been asked for.
  async events(request, response) {
    const stream = request.headers["accept-encoding"] === "gzip" ? zlib.createGzip() : null;
    response.writeHead(200, { "content-type": "text/event-stream", ...(stream && { "content-encoding": "gzip" }) });
    stream?.pipe(response);
    const released = new Promise((resolve) => (release = resolve));
    (stream ?? response).write("data: first\n\n");
    stream?.flush();
    await released;
    (stream ?? response).end("data: second\n\n");
  },
  release(request, response) {
    release();
    response.end("released");
  },
  // The Authorization field, sent back in a header and in the body.
  async echo(request, response, query) {
    const text = `<${request.headers.authorization}>`;
    const padding = "lorem ipsum ".repeat(Number(query.get("padding")));
    const coding = query.get("coding");
    const encode = { gzip: zlib.gzipSync, deflate: zlib.deflateSync }[coding];
    const body = encode ? encode(padding + text + padding, { level: 0 }) : Buffer.from(padding + text + padding);
    response.setHeader("x-echo", text);
    if (coding) response.setHeader("content-encoding", coding);
    if (query.has("length")) response.setHeader("content-length", body.length);
    if (!query.has("split")) return response.end(body);
    for (const byte of body) {
      response.write(Buffer.from([byte]));
      await pause(3);
    }
    response.end();
  },
  async cut(request, response) {
    response.write("the start\n");
    await pause(100);
    (request.stream ?? request.socket).destroy(new Error("cut"));
  },
  hints(request, response) {
    response.writeEarlyHints({ link: "</a.css>; rel=preload" });
    response.end("ok");
  },
  status(request, response, query) {
    response.writeHead(Number(query.get("code"))).end();
  },
};

function serve(request, response) {
  const carrier = request.stream?.session ?? request.socket;
  if (!connections.has(carrier)) connections.set(carrier, ++count);
  const { method, url: target, headers, httpVersion } = request;
  const seen = { method, target, headers, id: headers["x-id"], version: `HTTP/${httpVersion}` };
  fs.appendFileSync(log, JSON.stringify({ ...seen, connection: connections.get(carrier) }) + "\n");
  const [path, query] = target.split("?");
  const route = Object.hasOwn(routes, path.slice(1)) ? routes[path.slice(1)] : null;
  response.on("error", () => {});
  if (route) Promise.resolve(route(request, response, new URLSearchParams(query))).catch(() => {});
  else request.on("end", () => response.end("ok")).resume();
}

const tls = { cert: fs.readFileSync(cert), key: fs.readFileSync(key) };
const servers = [https.createServer(tls, serve), http2.createSecureServer(tls, serve), http2.createServer(serve)];
servers[0].requestTimeout = 0;
servers.forEach((server, at) => server.listen(Number(port) + at, address));
process.on("uncaughtException", (error) => console.error(error));
