// Writes a POSIX (pax) tar archive as a File that references its members without reading them.

const BLOCK_SIZE = 512;
const HEADER_OFFSETS = { name: 0, size: 124, checksum: 148, type: 156, magic: 257 };
const encoder = new TextEncoder();

export function createTarFile(files, filename) {
  const parts = files.flatMap((file) => [
    ...encodeMember("x", new Blob([formatPathRecord(file.name)])),
    ...encodeMember("0", file),
  ]);
  return new File([...parts, new Uint8Array(2 * BLOCK_SIZE)], filename);
}

// A pax record holds a UTF-8 path of any length. Its length prefix counts its own digits.
function formatPathRecord(path) {
  const text = ` path=${path}\n`;
  const byteCount = encoder.encode(text).length;
  const estimatedLength = byteCount + String(byteCount).length;
  return `${byteCount + String(estimatedLength).length}${text}`;
}

function encodeMember(type, blob) {
  const header = new Uint8Array(BLOCK_SIZE);
  const writeField = (field, text) => header.set(encoder.encode(text), HEADER_OFFSETS[field]);
  writeField("name", "member");
  writeField("size", blob.size.toString(8).padStart(11, "0"));
  writeField("checksum", " ".repeat(8));
  writeField("type", type);
  writeField("magic", "ustar\x0000");
  const checksum = header.reduce((sum, byte) => sum + byte);
  writeField("checksum", `${checksum.toString(8).padStart(6, "0")}\0`);
  return [header, blob, new Uint8Array((BLOCK_SIZE - (blob.size % BLOCK_SIZE)) % BLOCK_SIZE)];
}
