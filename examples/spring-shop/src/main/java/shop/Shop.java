package shop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.RestControllerAdvice;
import serialock.error.SerialockException;

/** A small shop. Run as many copies as you like on one Redis and one database. */
@SpringBootApplication
@EnableScheduling
@EnableCaching
public class Shop {
  public static void main(String[] args) {
    SpringApplication.run(Shop.class, args);
  }

  /** Tells the client to try again. */
  @RestControllerAdvice
  static class UnavailableHandler {
    @ExceptionHandler
    ResponseEntity<String> handleUnavailable(SerialockException.Unavailable error) {
      return ResponseEntity.status(HttpStatus.SERVICE_UNAVAILABLE).body(error.getMessage());
    }
  }
}
