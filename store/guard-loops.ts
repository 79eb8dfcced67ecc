import { type AnyNode, type Function as FunctionNode, parse } from "acorn";
import { LOOP_GUARD } from "../core/task/program.ts";

/** A function's text can be sent to a command, where there is no guard. */
const IS_OVER = `typeof ${LOOP_GUARD}=="function"&&${LOOP_GUARD}()`;
const LOOPS = ["WhileStatement", "DoWhileStatement", "ForStatement", "ForInStatement", "ForOfStatement"];
const FUNCTIONS = ["FunctionDeclaration", "FunctionExpression", "ArrowFunctionExpression"];

/**
 * Has each turn of a loop and each call of a function ask the guard, and leave at once if it says so. Code cannot go on
 * for ever without passing one of these. It leaves by returning, since a throw can be caught, or become a rejection
 * that nobody handles. Every line stays where it was.
 */
export function guardLoops(source: string): string {
  const pieces: { at: number; text: string }[] = [];
  const visit = (node: AnyNode, leave: "return" | "break") => {
    const [before, after] = guardsOf(node, leave);
    if (before) pieces.push(before);
    const inner = node.type === "StaticBlock" ? "break" : FUNCTIONS.includes(node.type) ? "return" : leave;
    for (const child of (Object.values(node) as unknown[]).flat()) if (isNode(child)) visit(child, inner);
    if (after) pieces.push(after);
  };
  visit(parse(source, { ecmaVersion: "latest", allowReturnOutsideFunction: true }), "return");
  // The sort is stable, so pieces at one place stay nested.
  pieces.sort((a, b) => a.at - b.at);
  const guarded = pieces.map(({ at, text }, index) => source.slice(pieces[index - 1]?.at ?? 0, at) + text);
  return guarded.join("") + source.slice(pieces.at(-1)?.at ?? 0);
}

function guardsOf(node: AnyNode, leave: string): { at: number; text: string }[] {
  const around = ({ start, end }: AnyNode, before: string, after: string) => [
    { at: start, text: before },
    { at: end, text: after },
  ];
  if (LOOPS.includes(node.type)) return around((node as { body: AnyNode }).body, `{if(${IS_OVER})${leave};`, "}");
  if (!FUNCTIONS.includes(node.type)) return [];
  const { body } = node as FunctionNode;
  if (body.type !== "BlockStatement") return around(body, `${IS_OVER}?void 0:(`, ")");
  const directive = body.body.findLast((statement) => "directive" in statement);
  return [{ at: directive?.end ?? body.start + 1, text: `;if(${IS_OVER})return;` }];
}

function isNode(value: unknown): value is AnyNode {
  return typeof value === "object" && value !== null && "type" in value;
}
