BEGIN TRANSACTION;
CREATE TABLE sagabus_inbox (
	participant TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	transaction_id TEXT NOT NULL, 
	format SMALLINT NOT NULL, 
	result TEXT, 
	undone BOOLEAN NOT NULL, 
	expires BIGINT NOT NULL, 
	PRIMARY KEY (participant, "key", transaction_id)
);
INSERT INTO "sagabus_inbox" VALUES('sagabus.stock','Depot.NORTH','saga:order:b396aab72abfce92771a6972:take:0:1',1,'["success","stock.taken","{\"left\":9}",[]]',0,1800604800000);
INSERT INTO "sagabus_inbox" VALUES('sagabus.stock','Depot.NORTH','saga:order:8c47aeda2171f3c3fbade98b:take:0:1',1,'["success","stock.taken","{\"left\":8}",[]]',0,1800604800000);
CREATE TABLE sagabus_outbox (
	number INTEGER NOT NULL, 
	outbox TEXT NOT NULL, 
	id TEXT NOT NULL, 
	format SMALLINT NOT NULL, 
	service TEXT NOT NULL, 
	channel TEXT NOT NULL, 
	"key" BLOB NOT NULL, 
	value BLOB NOT NULL, 
	headers TEXT NOT NULL, 
	PRIMARY KEY (number)
);
CREATE TABLE sagabus_state (
	participant TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	format SMALLINT NOT NULL, 
	state TEXT, 
	PRIMARY KEY (participant, "key")
);
INSERT INTO "sagabus_state" VALUES('sagabus.stock','Depot.NORTH',1,'{"taken":2}');
CREATE TABLE shelf(pieces);
INSERT INTO "shelf" VALUES(8);
CREATE INDEX ix_sagabus_inbox_expires ON sagabus_inbox (expires);
COMMIT;
