import type { RunViewNode } from "../../client/run-view.js";
import type { Size } from "../hooks.js";
import type { Theme } from "../theme.js";

/** With more visible nodes, rectangles replace curves and circles, which are much slower to draw. */
const MAX_CURVED_EDGES = 1500;

export interface Scene {
  nodes: RunViewNode[];
  size: Size;
  getX(node: RunViewNode): number;
  getY(node: RunViewNode): number;
  getShade(score: number): number;
  /** The distance between adjacent nodes, in pixels. */
  spacing: number;
  /** The best node, then its ancestors up to the seed. */
  bestLineage: RunViewNode[];
}

type Context = CanvasRenderingContext2D;

/** Returns whether the view is dense. */
export function drawTree(canvas: HTMLCanvasElement, scene: Scene, theme: Theme): boolean {
  const context = clearCanvas(canvas, scene);
  const visible = filterVisible(scene, scene.nodes);
  const isDense = visible.length > MAX_CURVED_EDGES;
  drawEdges(context, scene, visible, theme.edge, isDense ? 0.5 : 1);
  drawEdges(context, scene, filterVisible(scene, scene.bestLineage), theme.gold, 2);
  drawNodes(context, scene, visible, theme, isDense);
  if (scene.bestLineage[0])
    drawRing(context, scene, scene.bestLineage[0], theme.gold, getNodeRadius(scene, isDense) + 3);
  return isDense;
}

/** Draws `node` and its branch off the best lineage, on a separate canvas so that the tree is not redrawn. */
export function drawSelection(
  canvas: HTMLCanvasElement,
  scene: Scene,
  theme: Theme,
  isDense: boolean,
  node?: RunViewNode,
): void {
  const context = clearCanvas(canvas, scene);
  if (!node) return;
  const branch = [node];
  for (
    let current = node;
    current.depth > 0 && current !== scene.bestLineage.at(-1 - current.depth);
    branch.push(current)
  )
    current = scene.nodes[current.parentIndex!]!;
  drawEdges(context, scene, filterVisible(scene, branch.slice(0, -1)), theme.text, 1.5);
  drawNodes(context, scene, filterVisible(scene, branch), theme, isDense);
  drawRing(context, scene, node, theme.text, getNodeRadius(scene, isDense) + 6);
}

function clearCanvas(canvas: HTMLCanvasElement, { size }: Scene): Context {
  const context = canvas.getContext("2d")!;
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, size.width, size.height);
  return context;
}

function getNodeRadius({ spacing }: Scene, isDense: boolean): number {
  return Math.min(Math.max(spacing * 0.36, isDense ? 1.25 : 2.5), 7);
}

function drawNodes(
  context: Context,
  scene: Scene,
  nodes: RunViewNode[],
  theme: Theme,
  isDense: boolean,
): void {
  const { getX, getY } = scene;
  const layers = Map.groupBy(nodes, ({ score }) => (score === null ? -1 : scene.getShade(score)));
  for (const [shade, layer] of [...layers].sort(([a], [b]) => a - b)) {
    context.fillStyle = theme.shades[shade] ?? theme.bad;
    const size = getNodeRadius(scene, isDense) * (shade < 0 ? 0.7 : 1);
    for (const node of layer) {
      if (isDense) context.fillRect(getX(node) - size, getY(node) - size, 2 * size, 2 * size);
      else context.fill(createCirclePath(getX(node), getY(node), size));
    }
  }
}

function drawRing(
  context: Context,
  { getX, getY }: Scene,
  node: RunViewNode,
  strokeStyle: string,
  radius: number,
): void {
  Object.assign(context, { strokeStyle, lineWidth: 1.75 }).stroke(
    createCirclePath(getX(node), getY(node), radius),
  );
}

/** Returns the `children` whose edge from their parent intersects the viewport. */
function filterVisible({ nodes, getX, getY, size }: Scene, children: RunViewNode[]): RunViewNode[] {
  return children.filter((node) => {
    const parent = nodes[node.parentIndex ?? 0]!;
    const [y, parentY] = [getY(node), getY(parent)];
    return (
      Math.max(y, parentY) > -9 &&
      Math.min(y, parentY) < size.height + 9 &&
      getX(node) > -9 &&
      getX(parent) < size.width + 9
    );
  });
}

function drawEdges(
  context: Context,
  scene: Scene,
  children: RunViewNode[],
  color: string,
  lineWidth: number,
): void {
  const { nodes, getX, getY } = scene;
  const drawEdge = children.length > MAX_CURVED_EDGES ? drawElbow : drawCurve;
  Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth });
  for (const node of children) {
    const parent = nodes[node.parentIndex ?? 0]!;
    drawEdge(context, getX(parent), getY(parent), getX(node), getY(node));
  }
}

function drawCurve(context: Context, x0: number, y0: number, x1: number, y1: number): void {
  const x = (x0 + x1) / 2;
  context.beginPath();
  context.moveTo(x0, y0);
  context.bezierCurveTo(x, y0, x, y1, x1, y1);
  context.stroke();
}

function drawElbow(context: Context, x0: number, y0: number, x1: number, y1: number): void {
  const width = context.lineWidth;
  context.fillRect(x0 - width / 2, y0, width, y1 - y0);
  context.fillRect(x0, y1 - width / 2, x1 - x0, width);
}

function createCirclePath(x: number, y: number, radius: number): Path2D {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}
