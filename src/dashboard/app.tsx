import type { ComponentChildren, VNode } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Client } from "../client/index.js";
import { escapeInvisibleCharacters } from "../util/invisible-characters.js";
import { UnauthorizedContext } from "./hooks.js";
import { useRoute } from "./route.js";
import { RunPage } from "./run/page.js";
import { RunList } from "./run-list.js";
import type { RunService } from "./run-service.js";
import { TargetTable } from "./target/list.js";
import { TargetPage } from "./target/page.js";
import { ThemeContext, useThemeSwitch } from "./theme.js";
import { Alert } from "./widgets.js";

const TOKEN_KEY = "evolve-token";

export function ServiceApp(): VNode {
  const [{ id, node, target, generation }, select] = useRoute();
  const [token, setToken] = useState(sessionStorage.getItem(TOKEN_KEY) ?? undefined);
  const [isUnauthorized, setUnauthorized] = useState(false);
  // With `reconnectMs: 0`, a lost stream fails at once: the page shows the error, and polling resumes the stream.
  const service = useMemo(
    () => new Client({ url: new URL(".", location.href).href, token, reconnectMs: 0 }),
    [token],
  );
  const submitToken = (newToken: string): void => {
    sessionStorage.setItem(TOKEN_KEY, newToken);
    setToken(newToken);
    setUnauthorized(false);
  };
  return (
    <PageLayout id={id ?? target} homeLabel={target ? "All targets" : "All runs"}>
      <UnauthorizedContext.Provider value={setUnauthorized}>
        {isUnauthorized ? (
          <TokenForm wasRejected={token !== undefined} onToken={submitToken} />
        ) : target !== undefined ? (
          <TargetPage key={target} service={service} name={target} generation={generation} />
        ) : id === undefined ? (
          <>
            <TargetTable service={service} />
            <RunList service={service} />
          </>
        ) : (
          <RunPage key={id} service={service} id={id} nodeIndex={node} select={select} />
        )}
      </UnauthorizedContext.Provider>
    </PageLayout>
  );
}

export function ReportApp({ service, id }: { service: RunService; id: string }): VNode {
  const [{ node }, select] = useRoute();
  return (
    <PageLayout id={id}>
      <RunPage service={service} id={id} nodeIndex={node} select={select} />
    </PageLayout>
  );
}

/** `homeLabel` labels the link to the home page. A report has no such link. */
function PageLayout(props: { id?: string; homeLabel?: string; children: ComponentChildren }): VNode {
  const { id, homeLabel, children } = props;
  const [theme, otherScheme, switchTheme] = useThemeSwitch();
  useEffect(() => {
    document.title = escapeInvisibleCharacters(`${id ?? "Runs"} · evolve`);
  }, [id]);
  return (
    <ThemeContext.Provider value={theme}>
      <header class="bar">
        <a class="brand" href="#/">
          <svg viewBox="0 0 16 16" aria-hidden="true">
            <path d="M2 13h4V8h4V3h4" />
          </svg>
          evolve
        </a>
        {homeLabel ? id && <a href="#/">{homeLabel}</a> : <span class="muted">Report</span>}
        <button type="button" class="push" onClick={switchTheme}>
          {otherScheme === "dark" ? "Dark" : "Light"} theme
        </button>
      </header>
      <main>{children}</main>
    </ThemeContext.Provider>
  );
}

function TokenForm({ wasRejected, onToken }: { wasRejected: boolean; onToken(token: string): void }): VNode {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current!.focus(), []);
  const submit = (event: Event): void => {
    event.preventDefault();
    onToken(input.current!.value.trim());
  };
  return (
    <form class="card token" onSubmit={submit}>
      <h1>This service needs its token</h1>
      <p class="muted">
        It is the value of <code>SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN</code>, or else the content of the file
        that the service named at startup. It is kept until this tab closes.
      </p>
      <label>
        Token
        {/* It has no name, so no submission can carry it. The pattern matches valid header values. */}
        <input ref={input} type="password" autocomplete="off" pattern="[ -~]+" required />
      </label>
      <Alert message={wasRejected ? "The service rejected that token." : undefined} />
      <button type="submit" class="primary">
        Open
      </button>
    </form>
  );
}
