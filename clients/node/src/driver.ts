// What the package needs from a client library.

/** One RESP3 connection, which never reconnects or resends. */
export interface Socket {
  connect(): Promise<unknown>;
  send(args: string[]): Promise<unknown>;
  subscribe(channel: string, onMessage: (message: string) => void): Promise<unknown>;
  destroy(): void;
}

export interface ClusterMap {
  /** The `host:port` of the slot's primary. */
  locateSlot(slot: number): string | undefined;
  refresh(): Promise<unknown>;
}

export interface Driver {
  keyPrefix: string;
  cluster?: ClusterMap;
  /**
   * A connection with the application's settings. `address` is empty outside a cluster.
   * It uses the database that the client had selected at the first call, which `duplicate` ignores.
   * `onClose` runs when the connection fails or ends.
   */
  createSocket(address: string, onClose: (error?: Error) => void): Promise<Socket>;
}

export function parseAddress(address: string): { host: string; port: number } {
  const colon = address.lastIndexOf(":");
  return { host: address.slice(0, colon), port: Number(address.slice(colon + 1)) };
}
