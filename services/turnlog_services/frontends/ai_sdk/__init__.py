"""The UI message stream of the Vercel AI SDK, versions 6 and 7."""
