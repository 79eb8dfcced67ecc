export { evidenceOf, type EvidenceOptions, type EvidenceRecord } from "./evidence.ts";
export { receiptOf } from "./issue.ts";
