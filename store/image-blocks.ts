import { z } from "zod";
import type { Image } from "../core/model/message.ts";
import type { Blobs } from "./blobs/blobs.ts";

export interface ImageBlock {
  type: "image";
  mimeType: string;
  data: string;
}

/** A result's images, as MCP carries them. */
export function imageBlocks(blobs: Blobs, images: Image[] = []): Promise<ImageBlock[]> {
  return Promise.all(
    images.map(async ({ mediaType, hash }) => {
      return { type: "image" as const, mimeType: mediaType, data: await blobs.readJson(hash, z.string()) };
    }),
  );
}
