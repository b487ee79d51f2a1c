/** One plane of a scan: its geometry, its grey values, and the seed and Grad-CAM on it. */

import type { Heat, Place, Point, Section, Seed, Vector } from "./api.ts";
import { type Child, h } from "./dom.ts";

/** The axis that each is cut across, and the patient's sides at its left, top, right and bottom. */
export const PLANES = {
  axial: { normal: 2, sides: "RALP" },
  coronal: { normal: 1, sides: "RSLI" },
  sagittal: { normal: 0, sides: "ASPI" },
} as const;
export type Plane = keyof typeof PLANES;

export interface Window {
  width: number;
  level: number;
}

/** The reports' ramp, from faint violet to strong yellow. */
const RAMP = [
  [70, 20, 120],
  [200, 40, 110],
  [250, 130, 20],
  [255, 240, 60],
];
const HEAT_SIDE = 128;
const MASK = "#4dff88";
const MARK = "#ffbe28";

const place = ({ x, y, z }: Vector): Place => [x, y, z];
const dot = (a: Place, b: Place): number => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const each = (value: (axis: 0 | 1 | 2) => number): Place => [value(0), value(1), value(2)];

export const spacing = (section: Section): number => Math.hypot(...place(section.right));

/** Counted from the picture's corner, whereas the section's origin is the centre of its first pixel. */
export function pixelOf(section: Section, point: Place): Point {
  const offset = each((axis) => point[axis] - place(section.origin)[axis]);
  const along = (step: Vector): number => dot(offset, place(step)) / spacing(section) ** 2 + 0.5;
  return [along(section.right), along(section.down)];
}

export function pointOf({ origin, right, down }: Section, [x, y]: Point): Place {
  return each((axis) => place(origin)[axis] + (x - 0.5) * place(right)[axis] + (y - 0.5) * place(down)[axis]);
}

function canvasOf(image: ImageData): OffscreenCanvas {
  const canvas = new OffscreenCanvas(image.width, image.height);
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

export function windowed(section: Section, { width, level }: Window): OffscreenCanvas {
  const image = new ImageData(section.width, section.height);
  const { data } = image;
  section.hu.forEach((hu, at) => {
    data[4 * at] = data[4 * at + 1] = data[4 * at + 2] = 255 * ((hu - level) / width + 0.5);
    data[4 * at + 3] = 255;
  });
  return canvasOf(image);
}

function colour(heat: number): number[] {
  const stop = Math.min(RAMP.length - 2, Math.floor(heat * (RAMP.length - 1)));
  const part = heat * (RAMP.length - 1) - stop;
  const mixed = RAMP[stop]?.map((low, channel) => low + part * ((RAMP[stop + 1]?.[channel] ?? low) - low));
  return [...(mixed ?? []), 255 * Math.sqrt(heat)];
}

export function heatLegend({ grad_cam }: Seed): Child[] {
  if (grad_cam.length === 0) return [];
  if (grad_cam.every(({ values }) => Math.max(...values) === 0)) {
    return ["Grad-CAM marks nothing: no one part of the crop spoke for the likeliest class."];
  }
  const steps = Array.from({ length: 10 }, (_, step) => colour(step / 9).slice(0, 3));
  const ramp = h("span", "ramp", ...steps.map((rgb) => h("i", { style: `background:rgb(${rgb.join(" ")})` })));
  const note = "What spoke for the likeliest class in the seed’s slice. It is coarse, and no outline of the tumour.";
  return [h("span", "swatch", "Least", ramp, "most"), h("small", "", note)];
}

/** The crop's left, top, width and height, in the section's pixels. */
function crop(section: Section, seed: Seed): [number, number, number, number] {
  const [[x, y], side] = [pixelOf(section, seed.point), seed.side_mm / spacing(section)];
  return [x - side / 2, y - side / 2, side, side];
}

/** The grid is enlarged before it is coloured, or the browser would blend colours that the ramp does not have. */
export function drawHeat(context: CanvasRenderingContext2D, section: Section, seed: Seed, heat: Heat): void {
  const { side, values } = heat;
  const between = (pixel: number, value: (cell: number) => number): number => {
    const at = Math.min(side - 1, Math.max(0, ((pixel + 0.5) * side) / HEAT_SIDE - 0.5));
    return value(Math.floor(at)) * (1 - (at % 1)) + value(Math.ceil(at)) * (at % 1);
  };
  const image = new ImageData(HEAT_SIDE, HEAT_SIDE);
  for (let pixel = 0; pixel < HEAT_SIDE ** 2; pixel++) {
    const inRow = (row: number): number => between(pixel % HEAT_SIDE, (column) => values[row * side + column] ?? 0);
    image.data.set(colour(between(Math.floor(pixel / HEAT_SIDE), inRow)), 4 * pixel);
  }
  context.drawImage(canvasOf(image), ...crop(section, seed));
}

/** Away from the seed's own slice the crop is dashed. `unit` is one of the page's pixels. */
export function drawSeed(
  context: CanvasRenderingContext2D,
  section: Section,
  seed: Seed,
  isThrough: boolean,
  unit: number,
): void {
  Object.assign(context, { strokeStyle: MARK, lineWidth: (isThrough ? 2 : 1) * unit });
  context.setLineDash(isThrough ? [] : [4 * unit, 6 * unit]);
  context.strokeRect(...crop(section, seed));
  if (!isThrough) return;
  context.beginPath();
  context.arc(...pixelOf(section, seed.point), 5 * unit, 0, 2 * Math.PI);
  context.stroke();
}

/** The edges between pixels inside the mask and pixels outside it. */
export function drawMask(context: CanvasRenderingContext2D, { mask, width }: Section, unit: number): void {
  const inside = new Set(mask);
  context.beginPath();
  for (const pixel of mask) {
    const x = pixel % width;
    const y = Math.floor(pixel / width);
    if (!inside.has(pixel - 1)) context.rect(x, y, 0, 1);
    if (!inside.has(pixel + 1)) context.rect(x + 1, y, 0, 1);
    if (!inside.has(pixel - width)) context.rect(x, y, 1, 0);
    if (!inside.has(pixel + width)) context.rect(x, y + 1, 1, 0);
  }
  Object.assign(context, { strokeStyle: MASK, lineWidth: 1.5 * unit });
  context.stroke();
}
