import { mediaTypeOf, MAX_IMAGE_BYTES, putImage } from "../model/images.ts";
import type { Image } from "../../core/model/message.ts";
import { formatSize } from "../../core/units.ts";
import type { StepContext } from "./context.ts";

/** Of one result. Each stays in the prompt until a compaction. */
const MAX_IMAGES = 4;

/** Stores those of a result's pictures that a model can be shown, and notes why it is not shown the others. */
export async function storeImages({ draft, secrets, notes }: StepContext, pictures: Uint8Array[]): Promise<Image[]> {
  const redactor = await secrets.redactor();
  const images: Image[] = [];
  for (const [index, picture] of pictures.slice(0, MAX_IMAGES).entries()) {
    const content = Buffer.from(picture);
    // Metadata is plain text, and may hold a secret.
    const isClean = redactor.isIdle || redactor.bytes(content).equals(content);
    const image = isClean ? await putImage(draft.batch, content) : undefined;
    if (image) images.push(image);
    else notes.push(`Image ${index + 1} is not shown: it ${isClean ? problemOf(content) : "holds a secret"}.`);
  }
  if (pictures.length > MAX_IMAGES) notes.push(`Only the first ${MAX_IMAGES} of ${pictures.length} images are shown.`);
  return images;
}

function problemOf(content: Buffer): string {
  if (mediaTypeOf(content) === undefined) return "is not a PNG, JPEG, GIF or WebP";
  return `is larger than ${formatSize(MAX_IMAGE_BYTES)}. Make a smaller copy`;
}
