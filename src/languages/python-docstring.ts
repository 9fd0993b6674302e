const DOCSTRING = /^(?:\s|#[^\n]*\n)*[rRuU]?("""|'{3}|"|')([\s\S]*?)\1/;

/** Returns an empty string if `source` does not start with a docstring. */
export function readModuleDocstring(source: string): string {
  return DOCSTRING.exec(source)?.[2]?.trim() ?? "";
}
