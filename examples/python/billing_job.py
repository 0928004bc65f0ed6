"""Bills once an hour, however many machines run it. Put it in the crontab of each:

0 * * * * python billing_job.py
"""

from serialock import Serialock, get_current_run

from connect import connect

serialock = Serialock(connect())


@serialock.run_once("billing", cron="0 * * * *")
def bill() -> None:
    # The tick is the hour to bill, whatever this machine's clock says.
    print(f"billing {get_current_run().tick.timestamp() * 1000:.0f}")


if __name__ == "__main__":
    bill()
