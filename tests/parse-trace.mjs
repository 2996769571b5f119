// usage: node parse-trace.mjs PREFIX TRACE
// Reads a trace with the engine of Chrome DevTools, installed under PREFIX, and prints how many
// slices it finds at each path of the call tree: {"decode/graph/MUL_MAT": 928, ...}
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';

const [prefix, file] = process.argv.slice(2);
const engine = `${resolve(prefix)}/node_modules/@paulirish/trace_engine`;
const { analyzeEvents } = await import(`${engine}/analyze-trace.mjs`);
const { parsedTrace } = await analyzeEvents(JSON.parse(readFileSync(file, 'utf8')).traceEvents);

/** @type {Record<string, number>} */
const counts = {};

/**
 * @param {{entry: {name: string, ph: string}, children: any[]}} node
 * @param {string} above
 */
function count({ entry, children }, above) {
    if (entry.ph !== 'X') return;
    const path = above + entry.name;
    counts[path] = (counts[path] ?? 0) + 1;
    for (const child of children) count(child, `${path}/`);
}

for (const { threads } of parsedTrace.data.Renderer.processes.values())
    for (const { tree } of threads.values()) for (const root of tree?.roots ?? []) count(root, '');
console.log(JSON.stringify(counts));
