import { useService } from "../support/service.js";
import { defineScoreTests } from "./python-score-shared.js";

defineScoreTests(useService(), { load: "path", report: "print" });
