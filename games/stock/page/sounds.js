// The sounds of Sprocket Yard, which are synthesized as they play.

/**
 * Each sound is a waveform and a list of notes. A note slides from one pitch to another.
 * @type {Record<string, [OscillatorType, ...[from: number, to: number, seconds: number][]]>}
 */
const TUNES = {
  jump: ["square", [220, 560, 0.11]],
  flip: ["triangle", [190, 70, 0.06], [300, 620, 0.08]],
  kick: ["square", [523, 523, 0.05], [784, 784, 0.05], [1047, 1175, 0.1]],
  roll: ["sawtooth", [110, 240, 0.16]],
  coin: ["triangle", [1175, 1175, 0.05], [1568, 1568, 0.05], [2093, 2093, 0.12]],
  freeze: ["sawtooth", [880, 110, 0.32]],
};

/**
 * @param {AudioContext} audio
 * @param {string} name
 * @param {number} volume From 0 to 1.
 */
export function play(audio, name, volume) {
  const [type, ...notes] = TUNES[name];
  const [voice, level] = [new OscillatorNode(audio, { type }), new GainNode(audio)];
  let at = audio.currentTime;
  level.gain.setValueAtTime(0.08 * volume, at);
  for (const [from, to, seconds] of notes) {
    voice.frequency.setValueAtTime(from, at);
    at += seconds;
    voice.frequency.exponentialRampToValueAtTime(to, at);
  }
  level.gain.linearRampToValueAtTime(0, at);
  voice.connect(level).connect(audio.destination);
  voice.start();
  voice.stop(at);
}
