import { unescape as decodeQueryComponent } from "node:querystring";

/** A shorter query or header value is not a key, and redacting it would corrupt unrelated text. */
const MIN_SECRET_LENGTH = 4;

/**
 * Redacts `token`, the values of `headers`, and the credentials and query of `url`, including URL-encoded and
 * JSON-escaped copies.
 */
export function redactCredentials(
  text: string,
  url: URL,
  token = "",
  headers: Record<string, string> = {},
): string {
  const pairs = url.search.slice(1).split("&");
  const values = [
    ...pairs.map((pair) => pair.slice(pair.indexOf("=") + 1)),
    ...url.searchParams.values(),
    // A server may quote a credential without its scheme, such as "Bearer".
    ...Object.values(headers).flatMap((value) => [value.trim(), value.trim().replace(/^\S+ +/, "")]),
  ];
  const secrets = [
    url.username,
    url.password,
    ...pairs,
    ...values.filter((value) => value.length >= MIN_SECRET_LENGTH),
  ];
  const patterns = [token.trim(), ...secrets, ...secrets.map((secret) => decodeQueryComponent(secret))]
    .filter(Boolean)
    .flatMap((secret) => [secret, encodeURIComponent(secret), JSON.stringify(secret).slice(1, -1)])
    .sort((a, b) => b.length - a.length)
    .map((secret) => RegExp.escape(secret));
  if (patterns.length === 0) return text;
  const secretPattern = new RegExp(patterns.join("|"), "g");
  return decodeOptionalEscapes(text.replace(secretPattern, "***")).replace(secretPattern, "***");
}

/** Some JSON encoders escape "/" as "\/", and "=" or "+" by code point. */
function decodeOptionalEscapes(text: string): string {
  return text.replace(/\\(?:\/|u00[2-7][0-9a-fA-F])/g, (sequence) => JSON.parse(`"${sequence}"`));
}
