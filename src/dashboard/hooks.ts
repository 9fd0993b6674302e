import { createContext, type RefObject } from "preact";
import { useContext, useEffect, useLayoutEffect, useState } from "preact/hooks";
import { getErrorMessage, Refusal } from "../util/errors.js";

const POLL_INTERVAL_MS = 1000;

/** Called with true when the service rejects a poll as unauthorized. */
export const UnauthorizedContext = createContext((_isUnauthorized: boolean): void => {});

/** Calls `poll` repeatedly while the component is mounted. Returns the error message of the last call. */
export function usePolling(
  poll: (signal: AbortSignal, clearError: () => void) => Promise<void>,
  dependencies: unknown[],
): string | undefined {
  const [error, setError] = useState<string>();
  const setUnauthorized = useContext(UnauthorizedContext);
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    void (async () => {
      while (!signal.aborted) {
        const failure = await poll(signal, () => setError(undefined)).catch((cause: unknown) => cause);
        if (signal.aborted) return;
        if (failure instanceof Refusal && failure.code === "unauthorized") setUnauthorized(true);
        setError(failure ? getErrorMessage(failure) : undefined);
        await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
      }
    })();
    return () => controller.abort();
  }, dependencies);
  return error;
}

/** Calls `load` whenever `key` changes. Returns an empty object until the promise settles. It retries all but a refusal. */
export function useAsyncValue<Value>(
  load: () => Promise<Value>,
  key: string,
): { value?: Value; error?: string } {
  const [state, setState] = useState<{ key?: string; value?: Value; error?: string }>({});
  useEffect(() => {
    let isCurrent = true;
    let timer: ReturnType<typeof setTimeout> | undefined;
    const loadValue = (): void =>
      void load().then(
        (value) => isCurrent && setState({ key, value }),
        (error) => {
          if (!isCurrent) return;
          setState({ key, error: getErrorMessage(error) });
          if (!(error instanceof Refusal)) timer = setTimeout(loadValue, POLL_INTERVAL_MS);
        },
      );
    loadValue();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [key]);
  return state.key === key ? state : {};
}

export interface Size {
  width: number;
  height: number;
}

export function useSize(element: RefObject<HTMLElement | null>): Size {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => {
      setSize({ width: Math.floor(entry!.contentRect.width), height: Math.floor(entry!.contentRect.height) });
    });
    observer.observe(element.current!);
    return () => observer.disconnect();
  }, []);
  return size;
}
