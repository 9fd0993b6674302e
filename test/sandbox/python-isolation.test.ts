import { useService } from "../support/service.js";
import { defineFalseScoreTests, defineSeparationTests } from "./python-isolation-suite.js";

const service = useService();

defineSeparationTests(service);
defineFalseScoreTests(service);
