// What the snippets in the docs take for granted.

declare const db: import("@tidewire/client").Client;
declare const store: ReturnType<typeof import("@tidewire/client/indexeddb").indexedDBStore>;
declare const outbox: import("@tidewire/client/outbox").Outbox;
declare const session: { userId: string; token(refresh: boolean): Promise<string> };
declare const storage: {
  getItem(key: string): Promise<string | null>;
  setItem(key: string, value: string): Promise<void>;
  removeItem(key: string): Promise<void>;
  clear(): Promise<void>;
};
declare function render(...values: unknown[]): void;
