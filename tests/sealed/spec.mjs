// Seals the test vector's value and file by docs/wire.md alone. AES-SIV is written out from RFC 5297.
import { createCipheriv, createDecipheriv, createHash } from "node:crypto";
import { readFileSync } from "node:fs";

const vector = JSON.parse(readFileSync(0));
const ZERO = Buffer.alloc(16);
const sha256 = (data) => createHash("sha256").update(data).digest("hex");
const xor = (one, other) => Buffer.from(one.map((byte, at) => byte ^ other[at]));
const aes = (mode, key, iv, data) => createCipheriv(`aes-256-${mode}`, key, iv).setAutoPadding(false).update(data);
const xorEnd = (data, block) => Buffer.concat([data.subarray(0, -16), xor(data.subarray(-16), block)]);
const padded = (data) => Buffer.concat([data, Buffer.of(0x80), Buffer.alloc(15 - (data.length % 16))]);

function doubled(block) {
  const shifted = BigInt(`0x${block.toString("hex")}`) << 1n;
  const reduced = shifted >> 128n ? shifted ^ (1n << 128n) ^ 0x87n : shifted;
  return Buffer.from(reduced.toString(16).padStart(32, "0"), "hex");
}

function cmac(key, data) {
  const subkey = doubled(aes("cbc", key, ZERO, ZERO));
  const whole = data.length % 16 ? xorEnd(padded(data), doubled(subkey)) : xorEnd(data, subkey);
  return aes("cbc", key, ZERO, whole).subarray(-16);
}

function siv(key, associated, text) {
  const first = key.subarray(0, 32);
  const sum = associated.reduce((sum, item) => xor(doubled(sum), cmac(first, Buffer.from(item))), cmac(first, ZERO));
  const tag = cmac(first, text.length >= 16 ? xorEnd(text, sum) : xor(doubled(sum), padded(text)));
  const counter = Buffer.from(tag);
  counter[8] &= 0x7f;
  counter[12] &= 0x7f;
  return Buffer.concat([tag, aes("ctr", key.subarray(32), counter, text)]);
}

const master = Buffer.from(vector.master_key, "base64");
const wrapped = Buffer.from(vector.wrapped, "base64");
const gcm = createDecipheriv("aes-256-gcm", master, wrapped.subarray(0, 12));
gcm.setAAD(Buffer.from(vector.id)).setAuthTag(wrapped.subarray(-16));
const key = Buffer.concat([gcm.update(wrapped.subarray(12, -16)), gcm.final()]);

let text = Buffer.from(JSON.stringify(vector.value, Object.keys(vector.value).sort()));
while ((text.length + 16) % 48) text = Buffer.concat([text, Buffer.from(" ")]);
const field = { sealed: `v1.${vector.id}.${siv(key, ["sagabus.value.v1"], text).toString("base64url")}` };

const [file, chunks] = [Buffer.alloc(vector.blob.size, "a"), []];
for (let at = 0; at <= file.length; at += 1_048_576) {
  const before = chunks.at(-1)?.subarray(0, 16) ?? ZERO;
  chunks.push(siv(key, ["sagabus.blob.v1", before], Buffer.concat([Buffer.of(0), file.subarray(at, at + 1_048_576)])));
}
const blob = { sha256: sha256(Buffer.concat(chunks)), size: file.length, key_id: vector.id };

console.log(JSON.stringify({ master: sha256(master).slice(0, 16), field, blob }));
