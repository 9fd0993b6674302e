import { defineTemplateTests } from "./init-shared.js";

defineTemplateTests("python", ["dataset", "tests", "judge"]);
defineTemplateTests("javascript", ["script", "dataset"]);
defineTemplateTests("typescript", ["script", "tests", "judge"]);
