import { realpathSync } from "node:fs";
import { readJson, writeFileAtomic } from "../../storage/disk.js";
import { parseJson } from "../../util/text.js";

const TOKEN_PATTERN = /^[\w.:+/=~-]{1,16384}$/;
/** A shorter value, such as a plan's name, is no secret. */
const MIN_TOKEN_LENGTH = 20;

type JsonObject = Record<string, unknown>;

/** Where an agent's CLI stores its login. */
export interface LoginFile {
  hostPath: string;
  /** From the sandbox's home directory. */
  sandboxPath: string;
  /** The top-level keys that are copied. Others may hold the logins of MCP servers. */
  keys: string[];
  /** The fields, at any depth, that change when the CLI refreshes its token. */
  refreshedFields: string[];
}

/** One session's copy of the user's login. */
export class LoginCopy {
  /** Every token that the login has had. */
  readonly secrets = new Set<string>();
  readonly text: string;
  /** What the user's file held when it was last read or written. */
  #login: JsonObject;

  constructor(readonly file: LoginFile) {
    this.#login = this.#selectKeys(this.#readHostFile());
    this.text = JSON.stringify(this.#login);
    this.#collectSecrets(this.#login);
  }

  /** Whether another session, or the user's own CLI, has replaced the login. */
  get isStale(): boolean {
    return JSON.stringify(this.#selectKeys(this.#readHostFile())) !== JSON.stringify(this.#login);
  }

  /**
   * Saves the tokens of `sandboxText`, since a refresh revokes the previous ones. The text is untrusted, so it can
   * only replace the values of `refreshedFields` that exist.
   */
  saveRefreshedTokens(sandboxText: string | undefined): void {
    const sandboxLogin = parseJson(sandboxText ?? "");
    const login = this.#mergeTokens(this.#login, sandboxLogin);
    this.#collectSecrets(login);
    if (JSON.stringify(login) === JSON.stringify(this.#login) || this.isStale) return;
    const text = JSON.stringify({ ...this.#readHostFile(), ...login });
    writeFileAtomic(realpathSync(this.file.hostPath), text, 0o600);
    this.#login = login;
  }

  #mergeTokens(trusted: JsonObject, untrusted: unknown): JsonObject {
    const mergeField = (key: string, value: unknown): unknown => {
      const newValue = (untrusted as JsonObject | undefined)?.[key];
      if (value?.constructor === Object) return this.#mergeTokens(value as JsonObject, newValue);
      const isToken = typeof newValue === typeof value && TOKEN_PATTERN.test(String(newValue));
      return isToken && this.file.refreshedFields.includes(key) ? newValue : value;
    };
    return Object.fromEntries(Object.entries(trusted).map(([key, value]) => [key, mergeField(key, value)]));
  }

  #collectSecrets(login: JsonObject): void {
    for (const [key, value] of Object.entries(login)) {
      if (value?.constructor === Object) this.#collectSecrets(value as JsonObject);
      else if (typeof value === "string" && value.length >= MIN_TOKEN_LENGTH && /token|key/i.test(key))
        this.secrets.add(value);
    }
  }

  #selectKeys(login: JsonObject): JsonObject {
    return Object.fromEntries(Object.entries(login).filter(([key]) => this.file.keys.includes(key)));
  }

  #readHostFile(): JsonObject {
    return { ...readJson(this.file.hostPath) };
  }
}
