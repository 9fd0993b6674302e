import { goal } from "./goal.js";
export default (candidate) => ({ valid: true, metrics: { score: Math.abs(goal - candidate.value()) } });
