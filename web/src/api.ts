/** The server's JSON, as docs/api.md describes it. */

export type Status = "confident" | "uncertain" | "inadequate" | "out_of_scope";
export type Point = [number, number];

/** x, y and z in LPS millimetres. */
export type Place = [number, number, number];
export type Vector = Record<"x" | "y" | "z", number>;

export interface Verdict {
  reader: string;
  label: string;
  agrees: boolean;
}

export interface Line {
  key: string;
  case: string;
  content: string | null;
  folder: string;
  job: "held_out" | "test" | "diagnosis" | "unread";
  time: number | null;
  patient: string;
  label: string;
  status: Status | null;
  call: string | null;
  prediction: string | null;
  confidence: number | null;
  wrong: boolean | null;
  readers: Verdict[];
}

export interface Listing {
  cases: Line[];
  synthetic: boolean;
  watching: boolean;
  problems: string[];
}

export interface TreeNode {
  name: string;
  probability: number;
  followed: boolean;
  possible: boolean;
  children: TreeNode[];
}

export interface Answer {
  status: Status | null;
  call: string | null;
  prediction: string | null;
  probabilities: Record<string, number>;
  explanation: string;
  notes: string[];
  tree: TreeNode[];
  examined?: number;
  patterns?: Record<string, number>;
  predominant?: string | null;
  grade?: number | null;
  grade_is_borderline?: boolean;
  seed?: Seed;
}

export interface Marker {
  name: string;
  unit: string;
  categories: string[];
  value: number | string | null;
}

export interface SlideSize {
  width: number;
  height: number;
  mpp: number | null;
}

export interface ScanExtent {
  bounds: [Place, Place];
  slices: number[];
  seed: Place | null;
}

export interface Section {
  width: number;
  height: number;
  origin: Vector;
  right: Vector;
  down: Vector;
  hu: number[];
}

export interface Heat {
  plane: string;
  side: number;
  values: number[];
}

export interface Seed {
  point: Place;
  hu?: number;
  side_mm: number;
  grad_cam: Heat[];
}

export interface Case extends Line {
  answer: Answer;
  slide: SlideSize | null;
  scan: ScanExtent | null;
  markers: Marker[];
  labels: string[];
  synthetic: boolean;
  has_report: boolean;
  lacking: string[];
}

export interface Layer {
  kind: "attention" | "classes" | "patterns" | "dropped" | "selected";
  name: string;
  legend: { name: string; colour: [number, number, number] }[];
  entries: (number | null)[];
  values?: number[];
}

export interface TileMap {
  side: number;
  corners: Point[];
  layers: Layer[];
}

export interface Telling {
  name: string;
  side: number;
  tiles: { corner: Point; caption: string }[];
}

export interface Outline {
  annotator: string;
  name: string | null;
  rings: Point[][];
}

export interface Evidence {
  maps: TileMap[];
  telling: Telling[];
  outlines: Outline[];
  has_features: boolean;
  seed?: Seed | null;
  notes: string[];
}

export interface Room {
  reading: { file: string; read: number; tiles: number; answer: Answer | null } | null;
  waiting: { file: string; stage: "arriving" | "queued" | "failed"; cause: string | null; is_newer: boolean }[];
  finished: (Omit<Line, "readers"> & { answer: Answer; file: string | null })[];
  trouble: string | null;
  synthetic: boolean;
}

/** Relative, like every address, so that it lies beneath the token. */
export const caseAddress = (key: string): string => `api/cases/${encodeURIComponent(key)}`;

/** Gets `address`, or posts `body` to it. A failure's message is fit to show. */
export async function ask<T>(address: string, signal: AbortSignal | null, body?: object): Promise<T> {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, { signal, ...sent }).catch(() => {
    throw new Error("lungscope does not answer. If it was started again, open the new address that it printed");
  });
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content;
}
