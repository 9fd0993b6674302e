/**
 * Makes this context's built-ins unusable as storage, so that module instances can share it. Returns a function
 * that tells whether that still holds. Must run before any user code.
 */
export function lockBuiltins(): () => boolean {
  const { getOwnPropertyDescriptor, getPrototypeOf, isExtensible, ownKeys } = Reflect;
  // Freezing one of these slows array stores or regular expressions tenfold, so they are compared instead.
  const compared: object[] = [Object.prototype, Array.prototype, RegExp.prototype];
  // Samples of the built-ins that no global leads to.
  const samples = [
    ...[async () => {}, function* () {}, async function* () {}],
    ...[[], "", new Map(), new Set()].map((iterable) => iterable[Symbol.iterator]()),
    ...["".matchAll(/(?:)/g), [].values().drop(0), Iterator.from({ next: () => ({ done: true, value: 0 }) })],
  ];
  const builtins = new Set<unknown>([globalThis, ...samples]);
  for (const builtin of builtins as Set<object>) {
    if (Object(builtin) !== builtin) continue;
    builtins.add(getPrototypeOf(builtin));
    for (const key of ownKeys(builtin)) {
      const { value, get, set } = getOwnPropertyDescriptor(builtin, key)!;
      builtins.add(value).add(get).add(set);
    }
    if (!compared.includes(builtin)) Object.freeze(builtin);
  }

  const snapshots = compared.map((owner) => ({
    owner,
    prototype: getPrototypeOf(owner),
    keys: ownKeys(owner),
    descriptors: ownKeys(owner).map((key) => getOwnPropertyDescriptor(owner, key)!),
  }));
  // This runs no candidate code: it calls no method of an array, and compares the keys of Object.prototype, from which
  // descriptors inherit, first.
  return () => {
    for (let ownerIndex = 0; ownerIndex < snapshots.length; ownerIndex++) {
      const { owner, prototype, keys, descriptors } = snapshots[ownerIndex]!;
      const currentKeys = ownKeys(owner);
      if (currentKeys.length !== keys.length || getPrototypeOf(owner) !== prototype || !isExtensible(owner))
        return false;
      for (let index = 0; index < keys.length; index++) if (currentKeys[index] !== keys[index]) return false;
      for (let index = 0; index < keys.length; index++) {
        const saved = descriptors[index]!;
        const current = getOwnPropertyDescriptor(owner, keys[index]!)!;
        const isUnchanged =
          current.value === saved.value &&
          current.get === saved.get &&
          current.set === saved.set &&
          current.writable === saved.writable &&
          current.enumerable === saved.enumerable &&
          current.configurable === saved.configurable;
        if (!isUnchanged) return false;
      }
    }
    return true;
  };
}
