"""What tasks make and hand on: XCom values, files, cached results and checks."""
