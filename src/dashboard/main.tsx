import "uplot/dist/uPlot.min.css";
import "./styles/theme.css";
import "./styles/elements.css";
import "./styles/page.css";
import "./styles/run.css";
import "./styles/result.css";
import "./styles/islands.css";
import "./styles/node.css";
import "./styles/target.css";
import "./styles/controls.css";
import { options, render } from "preact";
import { ReportApp, ServiceApp } from "./app.js";
import { escapeElementText } from "./escape-text.js";
import { openReport } from "./run-service.js";

options.vnode = escapeElementText;

const root = document.getElementById("app")!;
const encodedReport = document.getElementById("report")?.textContent;
if (encodedReport) void openReport(encodedReport).then((report) => render(<ReportApp {...report} />, root));
else render(<ServiceApp />, root);
