import { mediaTypeOf } from "../../activities/model/images.ts";
import { CLOUD_MODELS, converse, MODELS } from "../support/model-server/conversation.ts";

const LS = { tool: "bash", args: { command: "ls" } };
const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const image = { mediaType: "image/png", hash: "a".repeat(64) };
const images = new Map([[image.hash, PNG]]);
const shown = ({ raw }) => raw.split(PNG).length - 1;

test("an image's type is read from its content", () => {
  const contents = [Buffer.from(PNG, "base64"), Buffer.from("RIFF....WEBPVP8 "), Buffer.from("<svg/>")];
  expect(contents.map(mediaTypeOf)).toEqual(["image/png", "image/webp", undefined]);
});

describe.each([...MODELS, ...CLOUD_MODELS])("%s", (model) => {
  test.each([false, true])("a result's image is shown, also before another result (isError: %s)", async (isError) => {
    const { turn, messages, server } = await converse(model, [{ calls: [LS, LS] }, { text: "A dot." }]);
    await turn();
    Object.assign(messages.at(-2), { images: [image], isError });
    await turn({ images });
    expect(server.requests.map(shown)).toEqual([0, 1]);
    expect(server.requests[1].raw).toMatch(/"(image|input_image|image_url|inlineData)"/);
  });

  test.each([
    [400, "Invalid content type"],
    [404, "No endpoints found that support image input"],
    [500, "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj"],
  ])("an image that is refused with %i stays out, and an earlier one stays in", async (status, message) => {
    const { turn, messages, server } = await converse(model, (request) =>
      shown(request) > 1 ? { status, body: { error: { message } } } : { reasoning: "Hm.", calls: [LS] },
    );
    for (let count = 0; count < 2; count++) {
      await turn({ images });
      messages.at(-1).images = [image];
    }
    await turn({ images });
    await turn({ images });
    expect(server.requests.map(shown)).toEqual([0, 1, 2, 1, 1]);
    expect(server.requests[4].raw).toContain("The image is left out");
  });
});
