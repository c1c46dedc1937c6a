// Usage: ADDRESS PORT CERT KEY. Speaks HTTP/2 alone, and hands each request to the mock on port 443 of its address.
const fs = require("fs"), http2 = require("http2"), https = require("https");
const [address, port, cert, key] = process.argv.slice(2);

http2.createSecureServer({ cert: fs.readFileSync(cert), key: fs.readFileSync(key) }, (request, response) => {
  const headers = Object.fromEntries(Object.entries(request.headers).filter(([name]) => name[0] !== ":"));
  headers.via = request.httpVersion;
  const options = { host: address, method: request.method, path: request.url, headers, agent: false };
  const onward = https.request({ ...options, rejectUnauthorized: false }, (reply) => {
    const { "transfer-encoding": _, ...fields } = reply.headers;
    response.writeHead(reply.statusCode, fields);
    reply.on("error", () => response.destroy()).pipe(response);
  });
  response.on("close", () => onward.destroy());
  request.pipe(onward.on("error", () => response.destroy()));
}).listen(port, address);
