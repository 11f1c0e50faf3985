# What is said in each recording, and when. Put some in data/recordings, and install the extra `audio`.
input: data/recordings
model:
  path: hf://openai/whisper-tiny
  audio: {timestamps: true}
output: output/speech
