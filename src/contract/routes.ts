import { Type } from "@sinclair/typebox";
import { SearchId } from "./request.js";

export const RunParams = Type.Object({ id: SearchId });
export const CandidateParams = Type.Object({
  id: SearchId,
  hash: Type.String({ pattern: "^(sha256:)?[0-9a-f]{64}$", description: "a codeHash" }),
});
export const NodeParams = Type.Object({
  id: SearchId,
  index: Type.String({ pattern: "^\\d{1,9}$", description: "a nodeIndex" }),
});
export const EventsQuery = Type.Object({
  after: Type.String({ pattern: "^\\d{1,15}$", default: "0", description: "a sequence number" }),
  compact: Type.String({ pattern: "^(true|false)$", default: "false", description: "true or false" }),
});
export const NodeQuery = Type.Object({
  transcript: Type.String({ pattern: "^(true|false)$", default: "false", description: "true or false" }),
});
