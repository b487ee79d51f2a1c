/** Draws maps, outlines and numbered tiles. Every tile is placed from its own coordinates, so nothing drifts. */

import type { Layer, Outline, Point, Telling, TileMap } from "./api.ts";

/** A level-0 pixel is at `origin + scale × pixel` on the canvas. */
export interface Placement {
  origin: Point;
  scale: number;
}

/** The longer side of the picture that stands in for a map while the whole slide is in view. */
const SUMMARY_SIDE = 2048;
/** Up to this many tiles are quick to draw one by one at any zoom. */
const FEW_TILES = 5000;
const INK = "#1b2430";

export const css = (colour: number[]): string => `rgb(${colour.join(" ")})`;

/** One layer of a map, ready to draw. */
export class Shading {
  /** For each entry of the legend, its tiles' corners. */
  readonly groups: Point[][];
  private summary: HTMLCanvasElement | null = null;

  constructor(
    readonly map: TileMap,
    readonly layer: Layer,
  ) {
    this.groups = layer.legend.map(() => []);
    for (const [tile, corner] of map.corners.entries()) this.groups[layer.entries[tile] ?? -1]?.push(corner);
  }

  draw(context: CanvasRenderingContext2D, { origin, scale }: Placement, [width, height]: Point): void {
    const own = SUMMARY_SIDE / Math.max(width, height);
    if (scale > own || this.map.corners.length <= FEW_TILES) {
      this.drawTiles(context, { origin, scale });
      return;
    }
    if (!this.summary) {
      this.summary = document.createElement("canvas");
      Object.assign(this.summary, { width: Math.ceil(width * own), height: Math.ceil(height * own) });
      const summary = this.summary.getContext("2d");
      if (summary) this.drawTiles(summary, { origin: [0, 0], scale: own });
    }
    context.drawImage(this.summary, ...origin, (this.summary.width * scale) / own, (this.summary.height * scale) / own);
  }

  /** What the legend calls the tile at a level-0 point. */
  nameAt([x, y]: Point): string | undefined {
    const { side, corners } = this.map;
    const tile = corners.findIndex(([left, top]) => x >= left && x < left + side && y >= top && y < top + side);
    const share = this.layer.values?.[tile];
    if (share !== undefined && this.layer.kind === "estimates") return `estimate ${share.toPrecision(3)}`;
    if (share !== undefined) return `${(100 * share).toPrecision(2)}% of the attention`;
    return this.layer.legend[this.layer.entries[tile] ?? -1]?.name;
  }

  private drawTiles(context: CanvasRenderingContext2D, { origin, scale }: Placement): void {
    const { width, height } = context.canvas;
    // Edges fall on whole pixels, or seams would show between neighbours.
    const edge = (axis: 0 | 1, at: number): number => Math.round(origin[axis] + scale * at);
    for (const [entry, { colour }] of this.layer.legend.entries()) {
      context.fillStyle = css(colour);
      for (const [x, y] of this.groups[entry] ?? []) {
        const [left, top, right, bottom] = [
          edge(0, x),
          edge(1, y),
          edge(0, x + this.map.side),
          edge(1, y + this.map.side),
        ];
        if (right < 0 || bottom < 0 || left > width || top > height) continue;
        context.fillRect(left, top, Math.max(1, right - left), Math.max(1, bottom - top));
      }
    }
  }
}

function stroke(context: CanvasRenderingContext2D, under: string, over: string): void {
  for (const [colour, width] of [[under, 4.5] as const, [over, 2] as const]) {
    Object.assign(context, { strokeStyle: colour, lineWidth: width * devicePixelRatio, lineJoin: "round" });
    context.stroke();
  }
}

export function drawOutlines(
  context: CanvasRenderingContext2D,
  { origin, scale }: Placement,
  outlines: Outline[],
  colourOf: (outline: Outline) => string,
): void {
  for (const outline of outlines) {
    context.beginPath();
    for (const ring of outline.rings) {
      for (const [at, [x, y]] of ring.entries()) {
        context[at ? "lineTo" : "moveTo"](origin[0] + scale * x, origin[1] + scale * y);
      }
      context.closePath();
    }
    stroke(context, INK, colourOf(outline));
  }
}

export function drawPins(context: CanvasRenderingContext2D, { origin, scale }: Placement, telling: Telling): void {
  const [side, radius] = [scale * telling.side, 10 * devicePixelRatio];
  const corners = telling.tiles.map(
    ({ corner }): Point => [origin[0] + scale * corner[0], origin[1] + scale * corner[1]],
  );
  context.beginPath();
  for (const corner of corners) context.rect(...corner, side, side);
  stroke(context, "#fff", INK);
  Object.assign(context, { font: `600 ${1.25 * radius}px sans-serif`, textAlign: "center", textBaseline: "middle" });
  // The first on top. A number lies inside its tile if there is room, and else beside it.
  for (const [at, [left, top]] of [...corners.entries()].reverse()) {
    const shift = side > 5 * radius ? 1.4 * radius : -0.7 * radius;
    context.beginPath();
    context.arc(left + shift, top + shift, radius, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: INK, strokeStyle: "#fff", lineWidth: 1.5 * devicePixelRatio });
    context.fill();
    context.stroke();
    context.fillStyle = "#fff";
    context.fillText(String(at + 1), left + shift, top + shift + 0.08 * radius);
  }
}
