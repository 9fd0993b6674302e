import { Refusal, type RefusalCode } from "../util/errors.js";

/** The service rejected the request. The client never retries it. */
export class RefusalError extends Refusal {
  override readonly name = "RefusalError";

  constructor(
    override readonly status: number,
    code: RefusalCode,
    message: string,
    /** The error's other fields, such as the scores of a failed promotion check. */
    override readonly facts: object = {},
  ) {
    super(code, message);
  }
}

/** The service is unreachable, or the response came from another server, such as a proxy. */
export class ConnectionError extends Error {
  override readonly name = "ConnectionError";
}
