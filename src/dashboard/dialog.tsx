import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { getErrorMessage } from "../util/errors.js";
import { Alert } from "./widgets.js";

/** Asks before an action, and closes once `onConfirm` resolves. */
export function ConfirmDialog(props: {
  question: string;
  actionLabel: string;
  /** Why the action can no longer be confirmed. */
  conflict?: string;
  onConfirm(): Promise<unknown>;
  onClose(): void;
  children: ComponentChildren;
}): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [{ isSubmitted, error }, setState] = useState<{ isSubmitted?: boolean; error?: string }>({});
  useLayoutEffect(() => dialog.current!.showModal(), []);
  const closeDialog = (): void => dialog.current?.close();
  const submitAction = (event: Event): void => {
    event.preventDefault();
    setState({ isSubmitted: true });
    props.onConfirm().then(closeDialog, (cause) => setState({ error: getErrorMessage(cause) }));
  };
  const conflict = isSubmitted ? undefined : props.conflict;
  return (
    <dialog
      ref={dialog}
      class="card"
      aria-labelledby="question"
      onClose={props.onClose}
      onKeyDown={suppressShortcuts}
    >
      <form onSubmit={submitAction}>
        <h1 id="question">{props.question}</h1>
        {props.children}
        <Alert message={conflict ?? error} />
        <footer>
          {/* It has the initial focus, so that a repeated Enter does not confirm the action. */}
          <button type="button" autofocus onClick={closeDialog}>
            {isSubmitted ? "Close" : "Cancel"}
          </button>
          <button type="submit" class="danger" disabled={isSubmitted || conflict !== undefined}>
            {props.actionLabel}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

/** Keeps a key press from the page's single-key shortcuts. */
export function suppressShortcuts(event: KeyboardEvent): void {
  event.stopPropagation();
}
