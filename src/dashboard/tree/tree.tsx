import type { VNode } from "preact";
import { useContext, useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { RunViewNode } from "../../client/run-view.js";
import { formatCount, formatCountWithNoun, formatScore } from "../format.js";
import { useSize } from "../hooks.js";
import type { RunViewProps } from "../run/use-run-view.js";
import { createShadeScale, ThemeContext } from "../theme.js";
import { createAxes, DEFAULT_CAMERA, moveCamera } from "./camera.js";
import { drawSelection, drawTree, type Scene } from "./draw.js";
import { computeLayout, type TreeLayout } from "./layout.js";

const ZOOM_KEYS: Record<string, number> = { "+": 2, "=": 2, "-": 0.5, "0": 0 };
const DRAG_THRESHOLD_PIXELS = 4;

const HIT_RADIUS_PIXELS = 14;

export function Tree({ run, view, selected, select }: RunViewProps): VNode {
  const theme = useContext(ThemeContext);
  const canvas = useRef<HTMLCanvasElement>(null);
  const backdrop = useRef<HTMLCanvasElement>(null);
  const isDense = useRef(false);
  const drag = useRef({ lastPosition: [0, 0] as [number, number], distance: 0 });
  const size = useSize(canvas);
  const [camera, setCamera] = useState(DEFAULT_CAMERA);
  const [hovered, setHovered] = useState<RunViewNode>();
  // `nodes` is copied, since more nodes may arrive before the next frame is drawn.
  const { nodes, layout, getShade } = useMemo(() => {
    const nodes = [...view.nodes];
    return {
      nodes,
      layout: computeLayout(nodes),
      getShade: createShadeScale(nodes.flatMap(({ score }) => score ?? [])),
    };
  }, [view, view.nodes.length]);
  const [xAxis, yAxis] = createAxes(camera, layout, size);
  const [node, best] = [nodes[selected ?? -1], nodes[view.best?.nodeIndex ?? -1]];
  const scene = useMemo<Scene>(
    () => ({
      nodes,
      size,
      getShade,
      getX: ({ depth }) => xAxis.toPixel(depth + 0.5),
      getY: ({ nodeIndex }) => yAxis.toPixel(layout.y[nodeIndex]!),
      spacing: Math.min(xAxis.scale, yAxis.scale),
      bestLineage: view.getLineage(best),
    }),
    [layout, camera, size, best],
  );

  useEffect(() => {
    isDense.current = drawTree(backdrop.current!, scene, theme);
  }, [scene, theme]);
  useEffect(() => drawSelection(canvas.current!, scene, theme, isDense.current, node), [scene, theme, node]);
  useEffect(() => {
    if (node && camera.zoom > 1)
      setCamera({
        ...camera,
        x: xAxis.computeCenterToInclude(node.depth + 0.5),
        y: yAxis.computeCenterToInclude(layout.y[node.nodeIndex]!),
      });
  }, [node]);

  const moveView = (factor: number, from: [number, number], to = from): void =>
    setCamera((current) => moveCamera(current, layout, size, factor, from, to));
  const zoom = (factor: number): void =>
    moveView(factor, node ? [scene.getX(node), scene.getY(node)] : [0, 0]);
  const onKeyDown = (event: KeyboardEvent): void => {
    const neighbors = node ? getNeighbors(node, layout, scene.bestLineage) : {};
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in neighbors || event.key in ZOOM_KEYS))
      return;
    event.preventDefault();
    if (event.key in ZOOM_KEYS) zoom(ZOOM_KEYS[event.key]!);
    else select(neighbors[event.key] ?? node!.nodeIndex);
  };
  const onWheel = (event: WheelEvent): void => {
    // The wheel scrolls the page until the tree is clicked. A pinch gesture sets ctrlKey.
    if (!event.ctrlKey && document.activeElement !== canvas.current) return;
    event.preventDefault();
    moveView(2 ** (-event.deltaY / 200), getPointerPosition(event));
  };
  const onPointerDown = (event: PointerEvent): void => {
    canvas.current!.setPointerCapture(event.pointerId);
    drag.current = { lastPosition: getPointerPosition(event), distance: 0 };
  };
  const onPointerMove = (event: PointerEvent): void => {
    const [{ lastPosition, distance }, position] = [drag.current, getPointerPosition(event)];
    setHovered(event.buttons ? undefined : findNearestNode(scene, position));
    if (!event.buttons) return;
    drag.current = {
      lastPosition: position,
      distance: distance + Math.hypot(position[0] - lastPosition[0], position[1] - lastPosition[1]),
    };
    moveView(1, lastPosition, position);
  };
  const onClick = (event: MouseEvent): void => {
    const clicked =
      drag.current.distance < DRAG_THRESHOLD_PIXELS && findNearestNode(scene, getPointerPosition(event));
    if (clicked) select(clicked.nodeIndex);
  };

  const pixels = {
    width: Math.round(size.width * devicePixelRatio),
    height: Math.round(size.height * devicePixelRatio),
  };
  return (
    <div class="tree">
      <canvas ref={backdrop} {...pixels} />
      <canvas
        ref={canvas}
        class={hovered && "pointing"}
        {...pixels}
        tabIndex={0}
        aria-label="The search tree. Arrow keys move between nodes; plus, minus and zero zoom."
        onPointerLeave={() => setHovered(undefined)}
        {...{ onKeyDown, onWheel, onPointerDown, onPointerMove, onClick }}
      />
      <footer>
        <span class="muted summary">
          {hovered
            ? `#${hovered.nodeIndex} · ${hovered.score === null ? "failed" : formatScore(hovered.score, run.metric)} · ${hovered.changeSummary ?? ""}`
            : `${formatCountWithNoun(nodes.length, "node")}, ${formatCount(Math.max(layout.levels.length - 1, 0))} deep`}
        </span>
        <button type="button" aria-label="Zoom out" onClick={() => zoom(0.5)}>
          −
        </button>
        <button type="button" aria-label="Zoom in" onClick={() => zoom(2)}>
          +
        </button>
        <button type="button" onClick={() => zoom(0)}>
          Fit
        </button>
      </footer>
    </div>
  );
}

function getPointerPosition({ offsetX, offsetY }: MouseEvent): [number, number] {
  return [offsetX, offsetY];
}

function findNearestNode({ nodes, getX, getY }: Scene, [x, y]: [number, number]): RunViewNode | undefined {
  let nearest: RunViewNode | undefined;
  let minDistance = HIT_RADIUS_PIXELS ** 2;
  for (const node of nodes) {
    const distance = (getX(node) - x) ** 2 + (getY(node) - y) ** 2;
    if (distance < minDistance) [nearest, minDistance] = [node, distance];
  }
  return nearest;
}

/** Maps each arrow key to a node index. ArrowRight prefers the child in `bestLineage`. */
function getNeighbors(
  node: RunViewNode,
  { levels }: TreeLayout,
  bestLineage: RunViewNode[],
): Record<string, number | undefined> {
  const level = levels[node.depth]!;
  const position = level.indexOf(node.nodeIndex);
  return {
    ArrowLeft: node.parentIndex,
    ArrowRight:
      bestLineage.find(({ parentIndex }) => parentIndex === node.nodeIndex)?.nodeIndex ?? node.children[0],
    ArrowUp: level[position - 1],
    ArrowDown: level[position + 1],
  };
}
