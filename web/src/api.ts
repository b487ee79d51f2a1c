/** The server's JSON, as docs/api.md describes it. */

export type Status = "confident" | "uncertain" | "inadequate" | "out_of_scope" | "estimated";
export type Point = [number, number];

/** x, y and z in LPS millimetres. */
export type Place = [number, number, number];
export type Vector = Record<"x" | "y" | "z", number>;

export interface Verdict {
  reader: string;
  label: string;
  /** Null while the answer is hidden. */
  agrees: boolean | null;
  blind: boolean;
}

/** A predicted number, or for survival a log relative hazard. */
export interface Estimate {
  value: number;
  interval?: Point;
  risk_group?: "low" | "high";
}

export interface PatientAnswer {
  cases: number;
  cases_agree: boolean;
  status: Status | null;
  call: string | null;
}

export interface Line {
  key: string;
  case: string;
  content: string | null;
  folder: string;
  job: "held_out" | "test" | "diagnosis" | "unread" | "failed";
  time: number | null;
  patient: string;
  label: string;
  status: Status | null;
  call: string | null;
  prediction: string | null;
  confidence: number | null;
  wrong: boolean | null;
  label_probability: number | null;
  estimate: Estimate | null;
  patient_answer: PatientAnswer | null;
  is_scan: boolean;
  hidden: boolean;
  readers: Verdict[];
}

export interface Listing {
  cases: Line[];
  synthetic: boolean;
  watching: boolean;
  blind: boolean;
  problems: string[];
}

export interface TreeNode {
  name: string;
  probability: number;
  followed: boolean;
  possible: boolean;
  children: TreeNode[];
}

export interface Growth {
  patterns?: Record<string, number>;
  predominant?: string | null;
  grade?: number | null;
  grade_is_borderline?: boolean;
  grade_notes?: string[];
}

export interface Answer extends Growth {
  status: Status | null;
  call: string | null;
  prediction: string | null;
  probabilities: Record<string, number>;
  explanation: string;
  not_ruled_out?: string[];
  notes: string[];
  tree: TreeNode[];
  examined?: number;
  estimate?: Estimate;
  tumour?: { tumour_share: number; tissue_mm2: number | null; tumour_mm2: number | null };
  tiles?: number;
  tiles_read_closely?: number;
  caveat?: string;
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
  mask: number[];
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
  finds_patterns: boolean;
  has_model: boolean;
  series: { id: string; summary: string }[];
  chosen_series: string | null;
  lacking: string[];
}

export interface Layer {
  kind: "attention" | "classes" | "patterns" | "dropped" | "selected" | "estimates" | "quality";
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
  growth?: Growth;
  notes: string[];
}

export interface Waiting {
  file: string;
  stage: "arriving" | "queued" | "failed" | "repeated";
  cause: string | null;
  is_newer: boolean;
}

export interface Finished extends Omit<Line, "readers"> {
  answer: Answer;
  file: string | null;
  is_late: boolean;
}

export interface Room {
  reading: { file: string; read: number; tiles: number; answer: Answer | null } | null;
  waiting: Waiting[];
  finished: Finished[];
  trouble: string | null;
  synthetic: boolean;
}

/** Relative, like every address, so that it lies beneath the token. */
export const caseAddress = (key: string): string => `api/cases/${encodeURIComponent(key)}`;

const READER = "lungscope reader";

/** The name that verdicts are given under. It is remembered by the browser. */
export const readerName = (): string => localStorage.getItem(READER) ?? "";
export const rememberReader = (name: string): void => localStorage.setItem(READER, name);

/** A blind server shows a reader only the answers of the cases that they have read. */
export const asReader = (address: string): string =>
  readerName() ? `${address}?${new URLSearchParams({ reader: readerName() })}` : address;

/** Gets `address`, or posts `body` to it. A failure's message is fit to show. */
export async function ask<T>(address: string, signal: AbortSignal | null, body?: object): Promise<T> {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(asReader(address), { signal, ...sent }).catch(() => {
    throw new Error("lungscope does not answer. If it was started again, open the new address that it printed");
  });
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content;
}
