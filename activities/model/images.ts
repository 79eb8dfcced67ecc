import { z } from "zod";
import type { Hash } from "../../core/json.ts";
import { type Image, imagesIn, type Message } from "../../core/model/message.ts";
import type { BlobBatch, Blobs } from "../../store/blobs/blobs.ts";

/** Anthropic and Bedrock take 5 MB of base64. */
export const MAX_IMAGE_BYTES = 3_750_000;

/** How each type that every provider takes begins. Anthropic refuses an image whose stated type is not its real one. */
const SIGNATURES: [Image["mediaType"], RegExp][] = [
  ["image/png", /^89504e470d0a1a0a/],
  ["image/jpeg", /^ffd8ff/],
  ["image/gif", /^474946383[79]61/],
  ["image/webp", /^52494646.{8}57454250/],
];

export function mediaTypeOf(content: Buffer): Image["mediaType"] | undefined {
  return SIGNATURES.find(([, start]) => start.test(content.toString("hex", 0, 12)))?.[0];
}

/**
 * Stores an image for a tool's result, as a record, so that a sealed run's is encrypted too. Undefined if it is of no
 * type that models take, or too large.
 */
export async function putImage(batch: BlobBatch, content: Buffer): Promise<Image | undefined> {
  const mediaType = mediaTypeOf(content);
  if (mediaType === undefined || content.length > MAX_IMAGE_BYTES) return undefined;
  return { mediaType, hash: await batch.putJson(content.toString("base64")) };
}

/** The base64 of each image in these messages. */
export async function readImages(blobs: Blobs, messages: Message[]): Promise<Map<Hash, string>> {
  const hashes = messages.flatMap(imagesIn).map(({ hash }) => hash);
  if (hashes.length === 0) return new Map();
  const read = await blobs.readManyJson(hashes);
  return new Map(hashes.map((hash) => [hash, read(hash, z.string())]));
}
