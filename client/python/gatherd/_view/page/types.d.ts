// What the server sends. An array of numbers comes `Packed`, as thinning.py describes.
type Packed = string;
type Range2 = [number, number];

interface Summary {
  name: string;
  /** The share of its record that is read, until all is. */
  read: number | null;
  outcome: string | null;
  healthy: boolean | null;
  cause: string | null;
  ranks: number;
  attempts: number;
  seconds: number | null;
  goodput: number | null;
  step: number | null;
  latest: Record<string, number | string>;
  config: Record<string, string>;
  columns: number;
  revision: string;
}

interface Finding {
  kind: string;
  ranks: number[];
  text: string;
  advice: string;
  certain: boolean;
  fault: boolean;
}

interface Attempt {
  attempt: number;
  outcome: string;
  from: number;
  to: number;
  steps: Range2 | null;
  lostSeconds: number;
  lostSteps: number;
  findings: string[];
}

interface Mark {
  kind: "attempt" | "rewind" | "finding";
  prefix: string;
  step: number;
  label: string;
  text: string;
}

interface Lifeline {
  rank: number;
  from: number;
  to: number;
  kind: "sound" | "failed" | "blamed";
  text: string;
}

interface Account {
  seconds: number;
  goodput: number;
  spent: Record<string, number>;
  places: { file: string; line: number; function: string; slowest_rank: number; kind: string }[];
}

interface Story {
  findings: Finding[];
  remarks: string[];
  stacks: { ranks: number[]; stack?: string; problem?: string }[];
  attempts: Attempt[];
  events: Mark[];
  lifelines: Lifeline[];
  account: Account | null;
}

type Keys = Record<"headlines" | "curves" | "arrays" | "texts" | "layers", string[]>;

interface Points {
  step: Packed;
  time: Packed;
  y: Packed;
  /** Of the other key that it is drawn against. */
  x?: Packed;
  /** Of the values that each point of a thinned curve stands for. */
  mean?: Packed;
  rank?: Packed;
}

interface Curve {
  prefix: string;
  laps: (Points & { lap: number })[];
  min?: Points;
  max?: Points;
}

interface Heatmap {
  x: Packed;
  rows: string[];
  cells: Packed;
  unit: string;
}

/** For each question about runs, its answer for one run. */
interface Answers {
  story: Story;
  curves: Record<string, Curve>;
  array: { step: number; x: Packed; y: Packed }[];
  text: [number, string][];
  layers: Heatmap | null;
  machines: Record<string, Heatmap>;
}

interface Question {
  runs: number[];
  name?: string;
  names?: string[];
  x?: string;
  zoom?: Range2 | null;
  width?: number;
}

interface FrozenRun {
  summary: Summary;
  keys: Keys;
  story: Story;
  curves: Answers["curves"];
  array: Record<string, Answers["array"]>;
  text: Record<string, Answers["text"]>;
  layers: Record<string, Heatmap>;
  machines: Answers["machines"];
}

// What the page makes of it.

interface Line {
  label: string;
  colour: string;
  opacity: number;
  /** Whether it is its run's last lap. */
  isLast: boolean;
  run: number;
  x: ArrayLike<number>;
  y: ArrayLike<number>;
  step: ArrayLike<number>;
  mean?: ArrayLike<number>;
  rank?: ArrayLike<number>;
}

interface Drawing {
  lines: Line[];
  /** The least and the greatest of the ranks' own values. */
  band?: [Line, Line];
  marks?: (Mark & { x: number })[];
  xName: string;
  xRange?: Range2 | null;
  isLog?: boolean;
  smoothing?: number;
}

interface Page {
  root: HTMLElement;
  /** Is called when the runs or the view have changed. */
  update(): Promise<void>;
}
