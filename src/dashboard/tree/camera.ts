import type { Size } from "../hooks.js";
import type { TreeLayout } from "./layout.js";

const MARGIN = 16;
/** An axis stops zooming at this scale, so a chain of nodes stretches along one axis only. */
const MAX_PIXELS_PER_UNIT = 56;

/** `x` and `y` are the center of the view, as fractions of the tree, so that the view is stable as the tree grows. */
export interface Camera {
  zoom: number;
  x: number;
  y: number;
}

export const DEFAULT_CAMERA: Camera = { zoom: 1, x: 0.5, y: 0.5 };

/** Maps columns or rows to pixels. */
export class ViewportAxis {
  readonly scale: number;
  readonly center: number;

  constructor(
    private readonly pixels: number,
    private readonly units: number,
    zoom: number,
    requestedCenter: number,
  ) {
    const availablePixels = Math.max(pixels - 2 * MARGIN, 1);
    this.scale = Math.min((availablePixels / units) * zoom, MAX_PIXELS_PER_UNIT);
    const halfExtent = Math.min(availablePixels / this.scale / units / 2, 0.5);
    this.center = Math.min(Math.max(requestedCenter, halfExtent), 1 - halfExtent);
  }

  toPixel(unit: number): number {
    return (unit - this.center * this.units) * this.scale + this.pixels / 2;
  }

  toUnit(pixel: number): number {
    return (pixel - this.pixels / 2) / this.scale + this.center * this.units;
  }

  /** Returns the center that maps `unit` to `pixel`. */
  computeAnchoredCenter(unit: number, pixel: number): number {
    return (unit - (pixel - this.pixels / 2) / this.scale) / this.units;
  }

  /** Returns the nearest center at which `unit` is visible. */
  computeCenterToInclude(unit: number): number {
    return this.computeAnchoredCenter(
      unit,
      Math.min(Math.max(this.toPixel(unit), 3 * MARGIN), this.pixels - 3 * MARGIN),
    );
  }
}

export function createAxes(
  { zoom, x, y }: Camera,
  { levels, rowCount }: TreeLayout,
  size: Size,
): [ViewportAxis, ViewportAxis] {
  return [
    new ViewportAxis(size.width, levels.length, zoom, x),
    new ViewportAxis(size.height, rowCount, zoom, y),
  ];
}

/** Zooms by `factor`, and moves the point at the pixel `from` to the pixel `to`. */
export function moveCamera(
  camera: Camera,
  layout: TreeLayout,
  size: Size,
  factor: number,
  from: [number, number],
  to = from,
): Camera {
  const maxZoom =
    MAX_PIXELS_PER_UNIT * Math.max(layout.levels.length / size.width, layout.rowCount / size.height);
  const zoom = Math.max(Math.min(camera.zoom * factor, maxZoom), 1);
  const [xAxis, yAxis] = createAxes(camera, layout, size);
  const [newXAxis, newYAxis] = createAxes({ ...camera, zoom }, layout, size);
  return {
    zoom,
    x: newXAxis.computeAnchoredCenter(xAxis.toUnit(from[0]), to[0]),
    y: newYAxis.computeAnchoredCenter(yAxis.toUnit(from[1]), to[1]),
  };
}
