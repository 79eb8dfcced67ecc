import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const books = [{ id: 1, title: "Middlemarch" }];

async function answer(request) {
  const { pathname } = new URL(request.url, "http://localhost");
  if (pathname === "/books" && request.method === "GET") return [200, books];
  if (pathname === "/books" && request.method === "POST") {
    const body = await json(request).catch(() => undefined);
    if (typeof body?.title !== "string") return [422, { error: "a book needs a title" }];
    books.push({ id: books.length + 1, title: body.title });
    return [201, books.at(-1)];
  }
  const book = books.find(({ id }) => pathname === `/books/${id}`);
  return book ? [200, book] : [404, { error: "not found" }];
}

async function serve(request, response) {
  const [status, body] = await answer(request);
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

createServer((request, response) => void serve(request, response)).listen(3000);
