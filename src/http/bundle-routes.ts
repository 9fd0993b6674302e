import type { IncomingMessage } from "node:http";
import { Type } from "@sinclair/typebox";
import type { FastifyReply } from "fastify";
import { Sha256 } from "../contract/primitives.js";
import { checkArchiveSize } from "../storage/tar/validation.js";
import { Refusal } from "../util/errors.js";
import { createValidatorCompiler, type RoutePlugin } from "./route.js";

/** Each upload uses a worker thread. */
const MAX_CONCURRENT_UPLOADS = 32;
const IDLE_TIMEOUT_MS = 120_000;

const BundleParams = Type.Object({ sha256: Sha256 });
const Archive = Type.Unknown({
  description: "A tar archive, plain or gzipped, of any content type. sha256 is the hash of these bytes.",
});

export const registerBundleRoutes: RoutePlugin = async (app, { service, bundleLimits }) => {
  const uploads = new Set<Promise<void>>();

  // The handler streams the body itself, regardless of its content type.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", async () => {});
  app.addHook("onRequest", async ({ headers }) => {
    delete headers["content-type"];
  });
  app.addHook("onClose", () => Promise.allSettled(uploads));

  app.head("/bundles/:sha256", {
    config: { swagger: { exposeHeadRoute: true } },
    schema: {
      summary: "Check whether a bundle exists (200) or not (404)",
      params: BundleParams,
      response: { 200: Type.Null() },
    },
    handler: async ({ params }, reply: FastifyReply) =>
      reply.code((await service.hasBundle(params.sha256)) ? 200 : 404).send(),
  });

  app.put("/bundles/:sha256", {
    validatorCompiler: createValidatorCompiler("body"),
    schema: {
      summary: "Upload a dataset or a workspace",
      params: BundleParams,
      consumes: ["application/octet-stream"],
      body: Archive,
      response: { 200: Type.Object({ bundle: Sha256 }) },
    },
    async handler({ params: { sha256 }, headers, raw }) {
      checkArchiveSize(Number(headers["content-length"] ?? 0), bundleLimits);
      if (uploads.size >= MAX_CONCURRENT_UPLOADS) {
        const message = `${MAX_CONCURRENT_UPLOADS} uploads are in progress, which is the limit; try again later.`;
        throw new Refusal("too_many_runs", message);
      }
      const upload = service.putBundle(sha256, streamRequestBody(raw));
      uploads.add(upload);
      await upload.finally(() => uploads.delete(upload));
      return { bundle: sha256 };
    },
  });
};

/** Drains the unread part of the body: if the connection were closed, the client would not receive the error. */
async function* streamRequestBody(request: IncomingMessage): AsyncGenerator<Buffer> {
  const idleTimer = setTimeout(() => request.destroy(), IDLE_TIMEOUT_MS).unref();
  try {
    for await (const chunk of request.iterator({ destroyOnReturn: false })) {
      idleTimer.refresh();
      yield chunk;
    }
  } catch {
    throw new Refusal(
      "invalid_request",
      "The connection closed before the upload was complete. Upload the bundle again.",
    );
  } finally {
    clearTimeout(idleTimer);
    request.resume();
  }
}
