import { createServer } from "node:http";
import { S3Objects } from "../../store/objects/s3.ts";
import { listen } from "../support/network.ts";

async function answering(status: number, code: string) {
  const { host } = await listen(
    createServer((_, response) =>
      response.writeHead(status, { connection: "close" }).end(`<Error><Code>${code}</Code></Error>`),
    ),
  );
  const variables = { AWS_ENDPOINT_URL: `http://${host}`, AWS_ACCESS_KEY_ID: "id", AWS_SECRET_ACCESS_KEY: "key" };
  return new S3Objects({ name: "bucket", prefix: "", variables }, "store");
}

test("deleting what is not there succeeds where the server answers 404, as Google's does", async () => {
  await expect((await answering(404, "NoSuchKey")).remove("name")).resolves.toBeUndefined();
  await expect((await answering(404, "NoSuchBucket")).remove("name")).rejects.toThrow("Create that bucket");
});

test("a key that may not list unfinished uploads does not stop gc", async () => {
  await expect((await answering(403, "AccessDenied")).abortUploads(() => true)).resolves.toBeUndefined();
});
